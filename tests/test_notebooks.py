from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_was_saved_with_its_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    saved = [bool(cell.get("outputs")) for cell in notebook.cells]
    NotebookClient(notebook).execute()
    assert any(saved)
    assert all(cell.outputs for cell, had in zip(notebook.cells, saved, strict=True) if had)
