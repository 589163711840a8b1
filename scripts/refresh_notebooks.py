"""Run the notebooks, or those named, and store their outputs in a form that reads without a kernel."""

import sys
from importlib.util import find_spec
from pathlib import Path

import nbformat
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "notebooks"
WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
NEEDS = {
    "10_your_own_model.ipynb": "tensorflow",
    "12_compiling_for_a_tpu.ipynb": "libtpu",
    "13_a_tpustrategy_script.ipynb": "tensorflow",
}


def missing_package(path: Path) -> str | None:
    """Return the optional package that a notebook needs, if that is not installed."""
    package = NEEDS.get(path.name)
    return package if package and find_spec(package) is None else None


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, record_timing=False, store_widget_state=False, coalesce_streams=True).execute(cwd=FOLDER)
    notebook.metadata = {"kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"}}
    notebook.metadata["language_info"] = {"name": "python"}
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        # Standard error holds only the logs of native libraries, which differ from machine to machine.
        cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
        for output in cell.outputs:
            # A stored widget reopens as "Loading widget" for ever; its table does not.
            output.get("data", {}).pop(WIDGET_VIEW, None)
            output.get("metadata", {}).pop(WIDGET_VIEW, None)
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]) if sys.argv[1:] else sorted(FOLDER.glob("*.ipynb")):
        if package := missing_package(path):
            print(f"{path.name}: NOT refreshed, because it needs {package}", flush=True)
        else:
            print(path.name, flush=True)
            refresh(path)
