"""Passes and pipelines by name.

A built-in pass lives in the file of its name, `<phase>/tf_tpu_rewrite.py` for `tf-tpu-rewrite`, and is
imported when first asked for. So a pass that needs no kernel never pays for importing JAX.
"""

import difflib
import importlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TypeVar

from workbench.ir import WorkbenchError
from workbench.passes.base import Pass

AnyPass = TypeVar("AnyPass", bound=type[Pass])

_passes: dict[str, type[Pass]] = {}


def register_pass(name: str) -> Callable[[AnyPass], AnyPass]:
    """Give a pass its name. Registering a name again replaces the pass, so a cell can be run twice."""

    def register(pass_class: AnyPass) -> AnyPass:
        if pass_class.__module__ != _built_in_module(name):
            _import_built_in(name)  # Imported later, it would displace this one.
        pass_class.name = name
        _passes[name] = pass_class
        return pass_class

    return register


def find_pass(name: str) -> type[Pass] | None:
    _import_built_in(name)
    return _passes.get(name)


def all_passes() -> dict[str, type[Pass]]:
    for module in _modules().values():
        importlib.import_module(module)
    return dict(sorted(_passes.items()))


def unknown_name(kind: str, name: str, known: list[str]) -> WorkbenchError:
    """The error for a misspelt name, which offers the nearest."""
    nearest = difflib.get_close_matches(name, known, n=1, cutoff=0.5)
    return WorkbenchError(f"there is no {kind} '{name}'" + "".join(f"; did you mean '{n}'?" for n in nearest))


@cache
def _modules() -> dict[str, str]:
    files = sorted(Path(__file__).parent.glob("*/[!_]*.py"))
    return {file.stem: f"{__package__}.{file.parent.name}.{file.stem}" for file in files}


def _built_in_module(name: str) -> str | None:
    return _modules().get(name.replace("-", "_"))


def _import_built_in(name: str) -> None:
    if module := _built_in_module(name):
        importlib.import_module(module)
