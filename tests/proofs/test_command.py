"""``python -m proofs``, and the pages that quote it."""

import re

import pytest
from typer.testing import CliRunner

from experiments import pages
from margin_jax import theory
from proofs import __main__ as command
from proofs import report, suite
from proofs.checks import MAX_MEANS, SAMPLED
from proofs.runs import Settings

NUMBER = re.compile(r"[-+]?\d+(?:\.\d+)?(?:e[-+]\d+)?")


@pytest.fixture(scope="module")
def sections():
    return {name: verify(Settings()) for name, verify in suite.SECTIONS.items()}


@pytest.fixture
def run(monkeypatch, tmp_path):
    """The command on one section, in an empty folder and with JAX's settings left alone."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(command, "start_jax", lambda: None)
    monkeypatch.setattr(suite, "SECTIONS", {"2-convergence": suite.SECTIONS["2-convergence"]})
    return lambda *args: CliRunner().invoke(command.app, list(map(str, args)))


def test_everything_holds(sections):
    assert [failure for section in sections.values() for failure in section.failures] == []
    checks = [check for section in sections.values() for check in section.checks]
    assert sum(len(check.at) for check in checks if check.method == SAMPLED) <= MAX_MEANS


@pytest.mark.parametrize("name", suite.SECTIONS)
def test_pages_show_what_is_printed(name, sections):
    """If this fails after a deliberate change, run ``python -m proofs --pages``."""
    page = pages.tables((command.PAGES / f"{name}.md").read_text("utf-8"))[f"proofs.{name}"]
    printed = f"```text\n{report.text(sections[name])}\n```"
    assert NUMBER.sub("", page).split() == NUMBER.sub("", printed).split()
    quoted, computed = ([float(x) for x in NUMBER.findall(text)] for text in (page, printed))
    assert quoted == pytest.approx(computed, rel=0.02, abs=1e-4)
    assert (command.PAGES / "figures" / f"{name}.png").exists()


def test_a_pass_writes_figures_to_out(run, tmp_path):
    result = run("--seed", 5)
    assert result.exit_code == 0, result.output
    assert "seed 5" in result.stdout and "checks pass" in result.stdout
    assert (tmp_path / "out/proofs/2-convergence.png").read_bytes().startswith(b"\x89PNG")


def test_a_wrong_formula_fails_all_three_ways(run, monkeypatch):
    variance = theory.variance
    monkeypatch.setattr(theory, "variance", lambda *args: 1.1 * variance(*args))
    result = run()
    assert result.exit_code == 1
    for method in ("algebra", "enumeration", "Monte Carlo"):
        assert f"variance ({method})" in result.stderr


def test_pages_are_rewritten_only_on_request(run, monkeypatch, tmp_path):
    monkeypatch.setattr(command, "PAGES", tmp_path)
    page, name = tmp_path / "2-convergence.md", "proofs.2-convergence"
    before = f"above\n{pages.marked(name, 'stale')}\nbelow\n"
    page.write_text(before)
    assert run("--pages", "--seed", 1).exit_code == 2
    assert page.read_text() == before
    assert run("--pages").exit_code == 0
    assert re.fullmatch(
        r"```text\ncheck .*\n```", pages.tables(page.read_text("utf-8"))[name], re.S
    )


@pytest.mark.parametrize("alpha", [0, 0.0009, 0.995, 1, "nan"])
def test_unsupported_rates_are_refused(run, alpha):
    result = run("--alpha", alpha)
    assert result.exit_code == 2
    assert "alpha must be from 0.001 to 0.99" in result.stderr
