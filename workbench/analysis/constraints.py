"""What must be known of values at compile time: their rank, their shape or their elements."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from workbench.ir import Function, Op, Value
from workbench.ops.definition import Constraint

RANK, SHAPE, VALUE = Constraint.RANK, Constraint.SHAPE, Constraint.VALUE
"""Each implies those before it, so `max` gives the stricter of two."""

Needs = Mapping[Value, Constraint]


def spell(constraint: Constraint) -> str:
    return constraint.name.lower()


def is_statically_resolved(value: Value, constraint: Constraint) -> bool:
    """Whether the type of `value` says all that `constraint` asks for. A type never gives the elements."""
    return (constraint is RANK and value.type.rank is not None) or (constraint is SHAPE and value.type.is_static)


class ConstraintSet(Mapping[Value, Constraint]):
    """The strictest constraint that was put on each value, in the order of their first."""

    def __init__(self, constraints: Needs | None = None) -> None:
        self._constraints = dict(constraints or {})

    def add(self, values: Value | Iterable[Value], constraint: Constraint) -> bool:
        """Constrain one value or several. True if that made any of them stricter."""
        is_changed = False
        for value in [values] if isinstance(values, Value) else values:
            if (known := self._constraints.get(value)) is None or known < constraint:
                self._constraints[value] = constraint
                is_changed = True
        return is_changed

    def merge(self, other: Needs) -> ConstraintSet:
        for value, constraint in other.items():
            self.add(value, constraint)
        return self

    def resolve(self) -> ConstraintSet:
        """Drop the constraints that types satisfy."""
        self._constraints = {value: need for value, need in self.items() if not is_statically_resolved(value, need)}
        return self

    def clear(self) -> None:
        self._constraints.clear()

    def on(self, values: Iterable[Value]) -> ConstraintSet:
        """The constraints on `values` alone."""
        return ConstraintSet({value: self._constraints[value] for value in values if value in self._constraints})

    def __getitem__(self, value: Value) -> Constraint:
        return self._constraints[value]

    def __contains__(self, value: object) -> bool:
        return value in self._constraints

    def __iter__(self) -> Iterator[Value]:
        return iter(self._constraints)

    def __len__(self) -> int:
        return len(self._constraints)

    def __repr__(self) -> str:
        return f"{{{', '.join(f'{value}: {spell(constraint)}' for value, constraint in self.items())}}}"


def declared_constraints(function: Function) -> ConstraintSet:
    """The constraints that `tf.constraint` result attributes put on the returned values."""
    constraints, known = ConstraintSet(), {spell(constraint): constraint for constraint in Constraint}
    for index, (value, attributes) in enumerate(zip(function.returned, function.result_attributes, strict=True)):
        if (name := attributes.get("tf.constraint")) is not None:
            if name not in known:
                raise function.error(f"has the tf.constraint {name!r} on result {index}; use {', '.join(known)}")
            constraints.add(value, known[name])
    return constraints


def remark_on_operands(constraints: Needs) -> None:
    """Emit a remark at each use of a constrained value."""
    for value, constraint in constraints.items():
        for user, index in value.uses:
            _remark(user, f"operand #{index}", constraint)


def remark_on_inputs(function: Function, constraints: Needs) -> None:
    """Emit a remark at `function` for each of its constrained arguments."""
    for argument in function.arguments:
        if argument in constraints:
            _remark(function, f"input #{argument.index}", constraints[argument])


def _remark(op: Op, what: str, constraint: Constraint) -> None:
    op.report("remark", f"{what} constrained to: {spell(constraint)}")
