"""Build the JupyterLab extension, which needs node, and stamp it with a digest that a test checks without node."""

import hashlib
import shutil
import subprocess
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "extensions"
STAMP = FOLDER / "built.sha256"


def digest() -> str:
    """Of the source and the output together: editing either without building changes it."""
    files = [FOLDER / "package.json", *FOLDER.glob("src/**/*"), *FOLDER.glob("built/**/*")]
    named = sorted((file.relative_to(FOLDER).as_posix(), file.read_bytes()) for file in files if file.is_file())
    return hashlib.sha256(repr(named).encode()).hexdigest() + "\n"


if __name__ == "__main__":
    shutil.rmtree(FOLDER / "built", ignore_errors=True)
    subprocess.run(["npm", "install", "--no-package-lock", "--no-audit", "--no-fund"], cwd=FOLDER, check=True)
    subprocess.run(["jupyter-builder", "build", "."], cwd=FOLDER, check=True)
    STAMP.write_text(digest())
