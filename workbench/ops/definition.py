"""What is known of each op, in one registry, and the two ways to add to it: `define` and `@kernel`."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cache, cached_property
from typing import Any, Self, TypeAlias, TypeVar

from workbench.dialects.tf import OpFacts, facts
from workbench.ir import Block, Builder, Op, Value, WorkbenchError

AnyFunction = TypeVar("AnyFunction", bound=Callable[..., Any])


@dataclass(frozen=True)
class DeviceBuilder(Builder):
    """Builds a program for `platform`: cpu, gpu or tpu."""

    platform: str


Lowering: TypeAlias = Callable[[DeviceBuilder, Op, tuple[Value, ...]], Sequence[Value]]
"""Builds the StableHLO of an op from the given operands, whose types are static, and returns its results."""

FAMILIES = "workbench.ops.tf"
"""The package whose modules define the built-in ops."""

ONLY_IN_NUMPY = "has a kernel only for the host, written in NumPy"
DATA_DEPENDENT = "has a result whose shape depends on the data, and XLA needs shapes in advance"
ON_STRINGS = "works on strings, which XLA does not have"


class Constraint(IntEnum):
    """How much of an operand must be known at compile time. Each implies the ones before it."""

    RANK = 1
    SHAPE = 2
    VALUE = 3


RANK, SHAPE, VALUE = Constraint


class Trait:
    """A property that a definition declares of its op. A trait with methods is what MLIR calls an interface.

    `op.has(Loop)` tests for one, and `Loop.of(op)` returns it bound to the op, so that its methods can be used.
    An op that declares a subclass has the base classes too.
    """

    op: Op

    def applies_to(self, op: Op) -> bool:
        """Override this for a trait that depends on the op's types or attributes."""
        return True

    def bound_to(self, op: Op) -> Self:
        bound = object.__new__(type(self))
        bound.__dict__.update(self.__dict__, op=op)
        return bound

    @classmethod
    def holds_for(cls, op: Op) -> bool:
        declared = definition(op._name).trait_by_class.get(cls)
        return declared is not None and declared.applies_to(op)

    @classmethod
    def of(cls, op: Op) -> Self | None:
        """The trait bound to `op`, or None if `op` lacks it."""
        declared: Self | None = definition(op._name).trait_by_class.get(cls)
        return declared.bound_to(op) if declared is not None and declared.applies_to(op) else None

    @classmethod
    def cast(cls, op: Op) -> Self:
        """As `of`, for an op that is known to have the trait."""
        bound = cls.of(op)
        assert bound is not None, f"{op.name} is no {cls.__name__}"
        return bound

    @classmethod
    def names(cls) -> list[str]:
        """The names of the ops that declare the trait, as of now: a kernel that is added later may too."""
        return _names_with(cls)  # type: ignore[arg-type]

    @classmethod
    def within(cls, scope: Op | Block) -> Iterator[Self]:
        """The trait of each op nested in `scope` that has it, in order. The IR may be edited meanwhile."""
        return filter(None, map(cls.of, scope.walk(*cls.names())))


class Random(Trait):
    """The op gives other results each time it runs, so it is never folded."""


@dataclass(frozen=True, eq=False)
class OpDef:
    """All that is known of the ops of one name. `kernel` explains the fields that it shares."""

    name: str
    family: str = ""
    """The module of `FAMILIES` that defines it; empty for any other op."""
    traits: tuple[Trait, ...] = ()
    needs: Mapping[str, Constraint] = field(default_factory=dict)
    waives: Callable[[Op], Collection[str]] | None = None
    shape: Callable[..., Any] | None = None
    compute: Callable[..., Any] | None = None
    """The kernel. An op without one is run by way of its traits, or not at all."""
    host_only: str = ""
    """Why XLA cannot compile it, as words that follow the op's name."""
    widens: bool = False
    forwards: bool = False
    uses_64_bits: bool = False
    lower: Lowering | None = None
    """Used in place of tracing `compute`, for StableHLO that JAX cannot spell."""
    verify: Callable[[Op], None] | None = None
    """The verifier asks this in place of the shape rule, for an op that TensorFlow verifies by code of its own."""
    options: Mapping[str, Any] | None = None
    """For a user's kernel, what `@kernel` was given, so that a pinned notebook can repeat it."""
    rules: dict[type, Any] = field(default_factory=dict)
    """By their classes, the rules that are loaded only when one is needed, and then added with `attach`."""

    @cached_property
    def facts(self) -> OpFacts:
        """What TensorFlow declares; nothing for an op that it does not have."""
        return facts(self.name) or OpFacts()

    @cached_property
    def trait_by_class(self) -> Mapping[type, Any]:
        return {kind: trait for trait in self.traits for kind in type(trait).__mro__}

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.compute).parameters if self.compute else {}


_built_in: dict[str, OpDef] = {}
_added: dict[str, OpDef] = {}


def define(
    *names: str,
    traits: Iterable[Trait] = (),
    needs: Mapping[str, Constraint] | None = None,
    shape: Callable[..., Any] | None = None,
    lower: Lowering | None = None,
    verify: Callable[[Op], None] | None = None,
) -> None:
    """Define built-in ops that have no kernel. `needs` goes by TensorFlow's names for the operands."""
    family = sys._getframe(1).f_globals["__name__"].rpartition(".")[2]
    for name in names:
        _register(OpDef(name, family, tuple(traits), needs or {}, shape=shape, lower=lower, verify=verify))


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
    traits: Iterable[Trait] = (),
    lower: Lowering | None = None,
    verify: Callable[[Op], None] | None = None,
) -> Callable[[AnyFunction], AnyFunction]:
    """Define the ops `names` by the JAX function that computes them.

    The function takes the operands in order, a variadic group as one list, and then attributes by name. It can also
    ask for `dtype` (of the first result), `results` (their types), `op`, `context`, and `xp`. With `xp` it promises
    to work with either library, and the host runs it in NumPy, which compiles nothing. What it returns is converted
    to the element types of the op's results. A new kernel for a built-in op keeps its traits, lowering and verifier.

    needs: the operands, by parameter name, of which more than the type must be known at compile time.
    shape: a rule for the results' shapes, which is called like the kernel, with a `Partial` for each operand.
    host_only: a NumPy function that XLA cannot compile. A string says why, as words that follow the op's name.
    widens: compute 16-bit floats in float32.
    forwards: the kernel only passes operands on, so they stay on whatever device they are.
    random: results differ from call to call. Short for the trait `Random`.
    waives: those of `needs` that a given op can also take at run time. They arrive in NumPy only if they are known.
    uses_64_bits: a built-in kernel needs 64-bit types for operands of fewer bits. Any other kernel always has them.
    traits, lower, verify: as in `OpDef`.
    """
    options = {option: value for option, value in locals().items() if value and option != "names"}
    if not names or not all(isinstance(name, str) and "." in name for name in names):
        raise WorkbenchError('a kernel needs the full name of its op, as in @kernel("tf.Transpose")')
    reason = host_only if isinstance(host_only, str) else ONLY_IN_NUMPY if host_only else ""
    declared = (*[Random()] * random, *traits)

    def register(function: AnyFunction) -> AnyFunction:
        package, _, family = (getattr(function, "__module__", None) or "").rpartition(".")
        for name in names:
            made = OpDef(
                name,
                family,
                declared,
                needs or {},
                waives,
                shape,
                function,
                reason,
                widens,
                forwards,
                uses_64_bits,
                lower,
                verify,
            )
            if package == FAMILIES:
                _register(made)
            else:
                _override(replace(made, family="", uses_64_bits=True, options=options))
        return function

    return register


def attach(name: str, rule: object) -> None:
    """Add a rule to the definition of a built-in op. A new kernel for the op keeps it."""
    rules = built_in_definitions()[name].rules
    assert type(rule) not in rules, f"{name} has a {type(rule).__name__} already"
    rules[type(rule)] = rule


def _register(made: OpDef) -> None:
    assert made.name not in _built_in, f"{made.name} is defined in {_built_in[made.name].family} already"
    _built_in[made.name] = made


def _override(made: OpDef) -> None:
    if unknown := sorted(made.needs.keys() - made.parameters.keys()):
        raise WorkbenchError(f"the kernel of {made.name} needs '{unknown[0]}', which is none of its parameters")
    old = built_in_definitions().get(made.name) or OpDef(made.name)
    traits = (*[trait for trait in old.traits if not isinstance(trait, Random)], *made.traits)
    lower, verify = made.lower or old.lower, made.verify or old.verify
    _added[made.name] = replace(made, traits=traits, lower=lower, verify=verify, rules=old.rules)
    _forget_lookups()


def _forget_lookups() -> None:
    definition.cache_clear()
    _names_with.cache_clear()


@cache
def built_in_definitions() -> Mapping[str, OpDef]:
    for family in pkgutil.iter_modules(importlib.import_module(FAMILIES).__path__):
        importlib.import_module(f"{FAMILIES}.{family.name}")
    return _built_in


@cache
def definition(name: str) -> OpDef:
    """The definition of the ops called `name`. For one that nothing defines, it holds only TensorFlow's facts."""
    return _added.get(name) or built_in_definitions().get(name) or _undefined(name)


@cache
def _undefined(name: str) -> OpDef:
    return OpDef(name)


@cache
def _names_with(kind: type) -> list[str]:
    return [name for name, found in {**built_in_definitions(), **_added}.items() if kind in found.trait_by_class]
