"""The table of kernels, and the decorator that adds to it."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache, cached_property
from typing import Any, TypeVar

from workbench.ir import Op, WorkbenchError
from workbench.kernels import families

AnyFunction = TypeVar("AnyFunction", bound=Callable[..., Any])


class Constraint(IntEnum):
    """How much of an operand must be known at compile time. Each implies the ones before it."""

    RANK = 1
    SHAPE = 2
    VALUE = 3


RANK, SHAPE, VALUE = Constraint

ONLY_IN_NUMPY = "has a kernel only for the host, written in NumPy"
DATA_DEPENDENT = "has a result whose shape depends on the data, and XLA needs shapes in advance"
ON_STRINGS = "works on strings, which XLA does not have"


@dataclass(frozen=True, eq=False)
class Kernel:
    name: str
    function: Callable[..., Any]
    needs: Mapping[str, Constraint] = field(default_factory=dict)
    shape: Callable[..., Any] | None = None
    host_only: str = ""
    """Why XLA cannot compile it, as words that follow the op's name."""
    widens: bool = False
    forwards: bool = False
    random: bool = False
    waives: Callable[[Op], Collection[str]] | None = None
    uses_64_bits: bool = False

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @property
    def family(self) -> str:
        return self.function.__module__.rpartition(".")[2]


_built_in: dict[str, Kernel] = {}
_added: dict[str, Kernel] = {}


def kernel(
    *names: str,
    needs: Mapping[str, Constraint] | None = None,
    shape: Callable[..., Any] | None = None,
    host_only: bool | str = False,
    widens: bool = False,
    forwards: bool = False,
    random: bool = False,
    waives: Callable[[Op], Collection[str]] | None = None,
    uses_64_bits: bool = False,
) -> Callable[[AnyFunction], AnyFunction]:
    """Make a JAX function the kernel of the ops `names`, in place of any that they have.

    The function takes the operands in order, a variadic group as one list, and then attributes by name. It can also
    ask for `dtype` (of the first result), `results` (their types), `op`, `context`, and `xp`. With `xp` it promises
    to work with either library, and the host runs it in NumPy, which compiles nothing. What it returns is converted
    to the element types of the op's results.

    needs: the operands, by parameter name, of which more than the type must be known at compile time.
    shape: a rule for the results' shapes, which is called like the kernel, with a `Partial` for each operand.
    host_only: a NumPy function that XLA cannot compile. A string says why, as words that follow the op's name.
    widens: compute 16-bit floats in float32.
    forwards: the kernel only passes operands on, so they stay on whatever device they are.
    random: results differ from call to call.
    waives: those of `needs` that a given op can also take at run time. They arrive in NumPy only if they are known.
    uses_64_bits: a built-in kernel needs 64-bit types for operands of fewer bits. Any other kernel always has them.
    """
    if not names or not all(isinstance(name, str) and "." in name for name in names):
        raise WorkbenchError('a kernel needs the full name of its op, as in @kernel("tf.Transpose")')

    obstacle = host_only if isinstance(host_only, str) else ONLY_IN_NUMPY if host_only else ""

    def register(function: AnyFunction) -> AnyFunction:
        is_ours = (getattr(function, "__module__", None) or "").startswith(families.__name__)
        # Random bits are made from 64-bit counters.
        is_wide = uses_64_bits or not is_ours or function.__module__.endswith(".sampling")
        for name in names:
            made = Kernel(name, function, needs or {}, shape, obstacle, widens, forwards, random, waives, is_wide)
            if not is_ours and (unknown := sorted(made.needs.keys() - made.parameters.keys())):
                raise WorkbenchError(f"the kernel of {name} needs '{unknown[0]}', which is none of its parameters")
            (_built_in if is_ours else _added)[name] = made
        return function

    return register


@cache
def built_in_kernels() -> Mapping[str, Kernel]:
    for family in pkgutil.iter_modules(families.__path__):
        importlib.import_module(f"{families.__name__}.{family.name}")
    return _built_in


def find_kernel(name: str) -> Kernel | None:
    return _added.get(name) or built_in_kernels().get(name)


def kernel_of(op: Op) -> Kernel:
    if (found := find_kernel(op.name)) is None:
        raise op.error(f'has no kernel; add one with @workbench.kernels.kernel("{op.name}")')
    return found
