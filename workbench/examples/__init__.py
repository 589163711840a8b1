"""Small programs, with inputs and TensorFlow's answers, that load without TensorFlow."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.importers.python_locations import source_lines
from workbench.importers.text import parse
from workbench.ir import Module, Sample
from workbench.ir.provenance import Provenance
from workbench.ir.strings import quote
from workbench.passes.registry import unknown_name

__all__ = ["dump_directory", "expected", "load", "names", "summaries"]

SOURCE = Path(__file__).with_name("programs.py")
DATA = Path(__file__).with_name("data")


def summaries() -> dict[str, str]:
    """One line on each example, by its name."""
    found: dict[str, str] = json.loads((DATA / "summaries.json").read_text(encoding="utf-8"))
    return found


def names() -> list[str]:
    return list(summaries())


def load(name: str) -> Module:
    """The example as TensorFlow imports it. `module.sample` holds its inputs."""
    file = _file(name, ".mlir")
    module = parse(file.read_text(encoding="utf-8").replace(quote(SOURCE.name), quote(str(SOURCE))), str(file))
    module.sample = Sample(tuple(_arrays(name, "arg").values()))
    module.provenance = Provenance(source_lines=source_lines(module))
    return module


def expected(name: str) -> tuple[list[NDArray[Any]], dict[int, NDArray[Any]]]:
    """TensorFlow's outputs for the example's inputs, and the final value of each resource argument by its index.

    For an example with TPU annotations they come from the same computation without them, on a CPU.
    """
    return list(_arrays(name, "out").values()), _arrays(name, "var")


def dump_directory() -> Path:
    """What TensorFlow's own bridge dumped for 2 replicas with outside compilation: the files of passes that acted."""
    return Path(__file__).with_name("dump")


def _file(name: str, suffix: str) -> Path:
    if name not in names():
        raise unknown_name("example", str(name), names()).note(f"the examples are {', '.join(names())}")
    return DATA / f"{name}{suffix}"


def _arrays(name: str, prefix: str) -> dict[int, NDArray[Any]]:
    with np.load(_file(name, ".npz")) as archive:
        return {int(key.removeprefix(prefix)): archive[key] for key in archive if key.startswith(prefix)}
