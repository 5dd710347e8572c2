import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import margin_jax as mj


def written(frame, folder):
    mj.io.write_csv(frame, folder / "out.csv")
    with (folder / "out.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("dtype", [str, object, "category"])
@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "'=1"])
def test_text_never_becomes_a_formula(tmp_path, text, dtype):
    frame = pd.DataFrame({text: pd.Series([text, "plain", "-3"], dtype=dtype)})
    assert written(frame, tmp_path) == [[f"'{text}"], [f"'{text}"], ["plain"], ["-3"]]


def test_numbers_stay_numbers_and_gaps_are_empty(tmp_path):
    frame = pd.DataFrame({"a": [-1 / 3, np.nan], "b": np.float32([0.7, -2]), "c": [None, "x"]})
    frame["d"] = [-1, "=x"]
    assert written(frame, tmp_path)[1:] == [[str(-1 / 3), "0.7", "", "-1"], ["", "-2", "x", "'=x"]]
    assert written(frame[:0], tmp_path) == [list("abcd")]


NAME = st.text("='-+@\",;\n1é語<", min_size=1, max_size=4).filter(lambda text: text == text.strip())


@given(st.lists(NAME, min_size=3, max_size=3, unique=True), st.sampled_from(["a.csv", "a.csv.gz"]))
def test_a_written_log_reads_back(tmp_path_factory, names, file):
    task, agent = np.divmod(np.arange(8), 3)
    names, rng = np.array(names, object), np.random.default_rng(0)
    log = {"task": names[task], "context": names[task // 2], "agent": names[agent]}
    log |= {"confidence": rng.random(8), "correct": [1, 0, 0.5, np.nan] * 2}
    log |= {"answer": [*names, None] * 2, "truth": names[task]}
    stream = mj.read(pd.DataFrame(log))
    assert set(stream.agents) == set(names)
    extra = dict.fromkeys(["calibrated", "raw", "margin", "vote-share"], stream.confidence / 2)
    path = tmp_path_factory.mktemp("log") / file
    mj.io.write_csv(stream.to_dataframe(**extra), path)
    pd.testing.assert_frame_equal(
        mj.read(path).to_dataframe(), stream.to_dataframe(), check_exact=True
    )
