from pathlib import Path

import jupytext
import nbclient
import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "docs/notebooks").glob("*.py"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs_and_shows_every_plot(path, tmp_path):
    notebook = nbclient.execute(jupytext.read(path), cwd=tmp_path, timeout=600)
    shown = []
    for cell in notebook.cells:
        kinds = {kind for output in cell.get("outputs", []) for kind in output.get("data", {})}
        assert "image/png" in kinds or not cell.source.startswith("ax = "), cell.source
        shown += kinds
    assert "text/html" in shown
