"""Canonicalizations written as equations: `equation(name, tf.Sub(x, tf.Neg(y)), tf.AddV2(x, y), reason)`.

A term is an op applied to terms, a `Variable`, or, on the right, a `Computed` constant.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from workbench.ir import I32, Dense, Op, Type, Value
from workbench.ops.patterns.editing import build_for, carried_attributes, constant_for, forward
from workbench.ops.patterns.rules import canonicalization


@dataclass(frozen=True)
class Variable:
    """Matches any value that `accepts` does. Where a name is used twice, both are one value."""

    name: str
    accepts: Callable[[Value], object] | None = None

    def where(self, accepts: Callable[[Value], object]) -> Variable:
        return Variable(self.name, accepts)


@dataclass(frozen=True)
class Computed:
    """A new constant, whose value is a function of the matched op."""

    value: Callable[[Op], Dense]


@dataclass(frozen=True)
class Application:
    """An op. A new one takes those of its attributes that are not given from the matched ops, or has the defaults."""

    name: str
    operands: tuple[Term, ...]
    attributes: Mapping[str, object]
    """Only for new ops. A function stands for its result on the matched op."""


Term: TypeAlias = Variable | Computed | Application


class _Dialect:
    def __getattr__(self, name: str) -> Callable[..., Application]:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *operands, **attributes: Application(f"tf.{name}", operands, attributes)


tf = _Dialect()
x, y, z = map(Variable, "xyz")


def scalar(number: int, element: Type = I32) -> Computed:
    return Computed(lambda op: Dense(number, element))


def equation(
    name: str, before: Application, after: Term, reason: str, where: Callable[[Op], object] | None = None
) -> None:
    """Declare the canonicalization `name`, which replaces an op that matches `before`, and that `where` accepts.

    The outermost new op has the result types of the op that it replaces, and any other the type of its first operand.
    """

    nested = [(index, term.name) for index, term in enumerate(before.operands) if isinstance(term, Application)]

    def rewrite(op: Op) -> None:
        for index, producer in nested:  # Nearly every op fails here, before anything is allocated.
            if not op.operands[index].producer(producer):
                return
        match = _Match(op)
        if not match.matches(before, op) or (where and not where(op)):
            return
        if isinstance(after, Application):
            op.replace_with(match.build(after, op.result_types), reason)
        else:
            forward(op, match.value_of(after), reason)

    rewrite.__name__ = name
    canonicalization(before.name)(rewrite)


class _Match:
    def __init__(self, root: Op) -> None:
        self.root = root
        self.values: dict[str, Value] = {}
        self.ops: list[Op] = []

    def matches(self, term: Application, op: Op) -> bool:
        self.ops.append(op)
        return len(op.operands) == len(term.operands) and all(map(self._binds, term.operands, op.operands))

    def _binds(self, term: Term, value: Value) -> bool:
        if isinstance(term, Application):
            producer = value.producer(term.name)
            return producer is not None and self.matches(term, producer)
        assert isinstance(term, Variable)
        return self.values.setdefault(term.name, value) is value and bool(not term.accepts or term.accepts(value))

    def value_of(self, term: Term) -> Value:
        if isinstance(term, Variable):
            return self.values[term.name]
        if isinstance(term, Computed):
            return constant_for(self.root, term.value(self.root))
        return self.build(term).result

    def build(self, term: Application, types: tuple[Type, ...] | None = None) -> Op:
        operands = list(map(self.value_of, term.operands))
        attributes = carried_attributes(term.name, *self.ops)
        attributes |= {name: given(self.root) if callable(given) else given for name, given in term.attributes.items()}
        return build_for(self.root, term.name, operands, [operands[0].type] if types is None else types, attributes)
