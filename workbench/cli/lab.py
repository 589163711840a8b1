"""`workbench lab`."""

import argparse
import os
import shutil
import sys
from pathlib import Path

from workbench.cli import COMMANDS
from workbench.ir import WorkbenchError

TOUR = "01_tour.ipynb"
_PACKAGE = Path(__file__).parents[1]


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="workbench lab", description=f"{COMMANDS['lab'].capitalize()}. Other flags go to JupyterLab."
    )
    parser.add_argument("--dir", type=Path, default=Path("workbench-notebooks"), help="default: %(default)s")
    options, for_jupyter = parser.parse_known_args(arguments)
    copy_notebooks(options.dir)
    command = [sys.executable, "-m", "jupyterlab", "--allow-root", f"--ServerApp.root_dir={options.dir.resolve()}"]
    # The kernel is started as `python`, which must be this one.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    os.execv(sys.executable, [*command, f"--LabApp.default_url=/lab/tree/{TOUR}", *for_jupyter])


def copy_notebooks(folder: Path) -> None:
    """Those that are there already may hold the user's work, and stay."""
    installed = _PACKAGE / "notebooks"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for notebook in (installed if installed.is_dir() else _PACKAGE.parent / "notebooks").glob("*.ipynb"):
            if not (folder / notebook.name).exists():
                shutil.copyfile(notebook, folder / notebook.name)
    except OSError as problem:
        raise WorkbenchError(f"cannot copy the notebooks to {folder}: {problem.strerror}") from None
