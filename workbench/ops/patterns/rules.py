"""The registry of rewrite rules, and the decorators that add to it.

A fold replaces an op by a value that exists or by a constant, or changes it in place. A canonicalization may make new
ops. As in MLIR, an op's folds are tried first, and within each kind the rules go in the order of their definitions.
"""

import importlib
import pkgutil
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

from workbench.dialects.tf import op_names
from workbench.dialects.tf.facts import traits_of
from workbench.ir import Op

Rewrite: TypeAlias = Callable[[Op], object]
"""Edits the IR if it applies to the op. Its `__name__` is what users see."""


@dataclass(frozen=True)
class Pattern:
    """A function that may rewrite one op. It has applied if it edited the IR; what it returns is ignored."""

    op_names: Collection[str]
    rule: Rewrite

    @property
    def name(self) -> str:
        return self.rule.__name__


@dataclass(frozen=True)
class Declared:
    """The names of the ops for which TensorFlow declares `trait`, such as `commutative`."""

    trait: str

    def __contains__(self, name: object) -> bool:
        return self.trait in traits_of(str(name))

    def __iter__(self) -> Iterator[str]:
        return filter(self.__contains__, op_names())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return True  # Counting would read the facts of every op.


_folds: list[Pattern] = []
_trait_folds: list[Pattern] = []
_canonicalizations: list[Pattern] = []


def fold(*op_names: str) -> Callable[[Rewrite], Rewrite]:
    """Declare a function as a fold of the ops with these names."""
    return _adding_to(_folds, op_names)


def trait_fold(trait: str) -> Callable[[Rewrite], Rewrite]:
    """Declare a function as a fold of the ops that have TensorFlow's `trait`. It comes after their own folds."""
    return _adding_to(_trait_folds, Declared(trait))


def canonicalization(*op_names: str) -> Callable[[Rewrite], Rewrite]:
    """Declare a function as a canonicalization of the ops with these names."""
    return _adding_to(_canonicalizations, op_names)


def _adding_to(rules: list[Pattern], op_names: Collection[str]) -> Callable[[Rewrite], Rewrite]:
    def add(rewrite: Rewrite) -> Rewrite:
        rules.append(Pattern(op_names, rewrite))
        return rewrite

    return add


def folds() -> list[Pattern]:
    """Return every fold, in the order in which they are tried. Running an op's kernel on constants is not one."""
    _import_rules()
    return [*_folds, *_trait_folds]


def canonicalizations() -> list[Pattern]:
    """Return every canonicalization, in the order in which they are tried."""
    _import_rules()
    return list(_canonicalizations)


@cache
def _import_rules() -> None:
    package = importlib.import_module(__name__.rpartition(".")[0])
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
