import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import margin_jax as mj
from margin_jax import pooling
from margin_jax.io import read_options
from margin_jax.pooling.methods import run
from margin_jax.report.pooling import curves, pooling_page, weights
from tests.pooling.panels import AGENTS, arrays, forecasts, table

P, TRUTH, SUBJECT = arrays()
PANEL = forecasts(P, TRUTH, SUBJECT)


@pytest.fixture(scope="module")
def result():
    return pooling.evaluate(PANEL, splits=3)


@pytest.fixture(scope="module")
def studies(result):
    return {name: study(result) for name, study in pooling.STUDIES.items()}


def accuracy(study, condition, method):
    return study.scores[condition][method]["accuracy"].value


def test_splits_take_a_fifth_of_each_subject(result):
    for split in result.splits:
        np.testing.assert_array_equal(split.seeded ^ split.targets, TRUTH >= 0)
        assert not (split.seeded & split.targets).any()
        assert (
            abs(np.bincount(SUBJECT[split.seeded]) - np.bincount(SUBJECT[TRUTH >= 0]) / 5) < 1
        ).all()
    assert (result.splits[0].seeded != result.splits[1].seeded).any()


def test_scores_are_means_over_the_targets(result):
    losses = []
    for split in result.splits:
        pooled = pooling.fit_cooke(PANEL.opinions.take(split.seeded)).predict(PANEL.opinions)
        losses += [-np.log(max(pooled[t, TRUTH[t]], 1e-6)) for t in np.flatnonzero(split.targets)]
    assert result.scores["cooke"]["nll"].value == pytest.approx(np.mean(losses), abs=1e-4)
    assert (result.scores["cooke"]["nll"] - result.scores["equal"]["nll"]).interval()[1] < 0
    assert result.best_single[0] == "z"


def test_unknown_truths_are_predicted_from_all_the_others():
    predictions = pooling.predict(PANEL, "cooke")
    expected = pooling.fit_cooke(PANEL.opinions).predict(PANEL.opinions)[-10:]
    np.testing.assert_allclose(predictions.filter(like="p_").fillna(0), expected, atol=1e-5)
    assert predictions.answer.tolist() == ["ABCD"[k] for k in expected.argmax(1)]
    assert predictions.task.tolist() == list(range(290, 300))


@pytest.mark.parametrize("kind", pooling.KINDS)
def test_each_expert_behaves_as_described(kind):
    watched = np.arange(len(TRUTH)) < 100
    crowded = pooling.add_experts(PANEL.opinions, [kind], 1, watched)
    p = crowded.probability[:, -1]
    np.testing.assert_allclose(p.sum(1), 1, atol=1e-5)
    assert (p[~crowded.offered] == 0).all()
    right = p.argmax(1) == TRUTH
    worst, middle, best = sorted(right[(c == SUBJECT) & (TRUTH >= 0)].mean() for c in range(3))
    assert {
        "random": 0.1 < worst < best < 0.45,
        "overconfident": best == 0 and p.max(1).min() > 0.94,
        "biased": len(set(p[SUBJECT > 0].argmax(1))) == 1,
        "specialist": middle < 0.45 < 0.85 < best,
        "corrupted": worst == 0 < middle,
        "sleeper": right[watched].mean() > 0.6 and not right[~watched].any(),
    }[kind]


def test_hostile_experts_spoil_only_the_unweighted_pools(studies):
    study = studies["contamination"]
    assert accuracy(study, AGENTS, "equal") < accuracy(study, 0, "equal") - 0.3
    for method in ("cooke", "log-pool", "online"):
        assert accuracy(study, AGENTS, method) > accuracy(study, 0, method) - 0.06


def test_only_the_online_pool_recovers_from_sleepers(studies):
    study = studies["experts"]
    cooke, online = (
        accuracy(study, "none", m) - accuracy(study, "sleeper", m) for m in ("cooke", "online")
    )
    assert online < 0.05 < 0.2 < cooke


def test_studies_vary_what_they_say(result, studies, monkeypatch):
    at_zero = studies["tau"].scores[0]["cooke"]["nll"] - result.scores["equal"]["nll"]
    assert at_zero.interval() == pytest.approx((0, 0), abs=1e-6)
    assert 0.5 < studies["temperature"].facts["weight_overlap"] < 1

    seen = []
    monkeypatch.setattr(
        "margin_jax.pooling.evaluation.run", lambda *args: seen.append(args[2]) or run(*args)
    )
    single = pooling.evaluate(PANEL, "cooke", splits=1)
    pooling.seed_size(single)
    pooling.other_subjects(single)
    usual, *fewer, one_half, other_half = seen
    assert [split.seeded.sum() for split in fewer] == pytest.approx([29, 14.5, 5.8, 2.9], abs=1)
    assert all((split.targets == usual.targets).all() for split in fewer)
    np.testing.assert_array_equal(one_half.targets ^ other_half.targets, usual.targets)
    for split in (one_half, other_half):
        assert not set(SUBJECT[split.seeded]) & set(SUBJECT[split.targets])
        assert split.seeded.sum() == usual.seeded.sum()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["mean"]}, "no pool is named 'mean'"),
        ({"tau": -1}, "tau must lie"),
        ({"ridge": float("nan")}, "ridge must lie"),
        ({"discount": 1.5}, "discount must lie"),
        ({"seed_share": 20}, "share of seeds"),
        ({"splits": 0}, "splits must be"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(mj.InputError, match=message):
        pooling.evaluate(PANEL, **options)


def test_the_report_has_every_study(result, studies):
    html = pooling_page(result, studies, "Pools").html()
    assert html.count("<img") == 6 and html.count("<table") == 2 + 2 * len(studies)
    ax = weights(result, Figure().subplots())
    assert [text.get_text() for text in ax.get_yticklabels()][-1] == "w"


def test_the_command(margin, tmp_path, result):
    rows = table(P, TRUTH, SUBJECT).replace({"agent": {"z": "z<script>$x$"}})
    rows.to_csv(tmp_path / "options.csv", index=False)
    options = ["--method", "equal", "--method", "cooke", "--splits", 3, "--out", tmp_path]
    done = margin("pool", tmp_path / "options.csv", "--json", *options)
    assert done.returncode == 0, done.stderr
    data = json.loads(done.stdout)
    for name, metric in (("equal", "accuracy"), ("cooke", "nll")):
        assert data["methods"][name][metric] == pytest.approx(result.scores[name][metric].value)
    assert len(data["predictions"]) == data["unknown_truth"] == 10
    assert list(data["studies"]["contamination"]["conditions"]) == ["0", "2", "3", "4"]
    assert "<script>" not in (tmp_path / "report.html").read_text()
    assert read_options(tmp_path / "held_out.csv").agents == ("cooke", "equal")
    assert len(pd.read_csv(tmp_path / "predictions.csv")) == 20
    total = pd.read_csv(tmp_path / "weights.csv").groupby("context").cooke.sum()
    np.testing.assert_allclose(total, 1, atol=1e-5)


def test_the_command_with_no_truth_and_with_a_bad_row(margin, tmp_path):
    path = tmp_path / "options.csv"
    path.write_text("task,agent,truth,p_A,p_B\nq1,a,,0.9,0.1\nq1,b,,0.5,0.5\n")
    done = margin("pool", path, "--method", "cooke", "--out", tmp_path)
    assert done.returncode == 0 and ["q1", "A", "0.700"] in map(str.split, done.stdout.splitlines())
    path.write_text("task,agent,truth,p_A,p_B\nq1,a,A,0.9,0.6\n")
    done = margin("pool", path)
    assert done.returncode == 2 and "line 2: the probabilities sum to 1.5" in done.stderr


@pytest.mark.parametrize(
    ("name", "shape"), [("berkeley", (1436, 11, 5)), ("mmlu-pro", (12032, 18, 10))]
)
def test_real_panels(data_dir, name, shape):
    panel = mj.datasets.load_options(name)
    assert panel.opinions.probability.shape == shape
    scores = pooling.evaluate(panel, ["equal", "cooke", "log-pool"], splits=2).scores
    assert (
        scores["log-pool"]["nll"].value
        < scores["cooke"]["nll"].value
        < scores["equal"]["nll"].value
    )


def test_a_band_of_accuracy_stays_between_0_and_1():
    guesses = np.random.default_rng(0).dirichlet(np.ones(3), (20, 6))
    weak = pooling.evaluate(pooling.Forecasts.from_arrays(guesses, np.arange(20) % 3), "equal")
    ax = curves(pooling.STUDIES["contamination"](weak), Figure().subplots())
    heights = np.concatenate([band.get_paths()[0].vertices[:, 1] for band in ax.collections])
    assert 0 <= heights.min() <= heights.max() <= 1
