"""Arithmetic that makes tf ops, in the order in which Python evaluates it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce, wraps
from inspect import signature
from itertools import zip_longest

from workbench.dialects.tf import attribute, constant, facts, is_resource, operand_groups
from workbench.dialects.tf.variables import assign, read
from workbench.ir import EMPTY, I1, Builder, Op, Shape, TensorType, Type, Value
from workbench.passes import Pattern

DECOMPOSITIONS: list[Pattern] = []


def _binary(name: str, element: Type | None = None) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda left, right: left.apply(name, right, element=element)


@dataclass(frozen=True)
class Tensor:
    builder: Builder
    value: Value

    __add__ = _binary("tf.AddV2")
    __sub__ = _binary("tf.Sub")
    __mul__ = _binary("tf.Mul")
    __truediv__ = _binary("tf.Div")
    __pow__ = _binary("tf.Pow")
    __lt__ = _binary("tf.Less", I1)
    __gt__ = _binary("tf.Greater", I1)

    def apply(self, name: str, *others: Tensor, element: Type | None = None) -> Tensor:
        """The elementwise op `name` of this tensor and `others`."""
        operands = [self.value, *(other.value for other in others)]
        shape = reduce(_broadcast, [operand.type.shape for operand in operands])
        return self.make(name, others, TensorType(shape, element or operands[-1].type.element))

    def make(
        self, name: str, others: tuple[Tensor, ...], type_: Type, attributes: Mapping[str, object] = EMPTY
    ) -> Tensor:
        operands = [tensor.value for tensor in (self, *others)]
        return Tensor(self.builder, self.builder.value(name, operands, type_, attributes))

    def scalar(self, number: int, element: Type | None = None) -> Tensor:
        """A constant, by default with this tensor's element type."""
        element = element or self.value.type.element
        if element.dtype is None:
            origin = self.builder.origin
            raise (origin if isinstance(origin, Op) else origin[0]).error(f"cannot compute with {element}")
        return Tensor(self.builder, constant(self.builder, number, element))

    def cast(self, element: Type) -> Tensor:
        return self.make("tf.Cast", (), TensorType(self.value.type.shape, element), {"Truncate": False})

    def __neg__(self) -> Tensor:
        return self.apply("tf.Neg")

    def __abs__(self) -> Tensor:
        return self.apply("tf.Abs")


def sqrt(x: Tensor) -> Tensor:
    return x.apply("tf.Sqrt")


def square(x: Tensor) -> Tensor:
    return x.apply("tf.Square")


def select(condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    return condition.apply("tf.SelectV2", if_true, if_false)


@dataclass(frozen=True)
class Variable:
    builder: Builder
    handle: Value
    element: Type

    def read(self) -> Tensor:
        return Tensor(self.builder, read(self.builder, self.handle, self.element))

    def assign(self, tensor: Tensor) -> Tensor:
        assign(self.builder, self.handle, tensor.value)
        return tensor


def decomposition(*op_names: str) -> Callable[[Callable[[Op], None]], None]:
    """Enter a function in `DECOMPOSITIONS`, as the pattern for the ops of these names."""
    return lambda rule: DECOMPOSITIONS.append(Pattern(op_names, rule))


def update_rule(*op_names: str, only_if: str | None = None) -> Callable[[Callable[..., object]], None]:
    """Make a function the decomposition of ops that update variables and have no results.

    Its parameters are the op's operands and attributes, by TensorFlow's names. With `only_if`, ops
    in which that attribute is false stay.
    """

    def decorate(rule: Callable[..., object]) -> None:
        parameters = signature(rule).parameters

        @decomposition(*op_names)
        @wraps(rule)
        def decompose(op: Op) -> None:
            if only_if and not attribute(op, only_if):
                return
            known, builder = facts(op.name), Builder.before(op)
            arguments = {name: attribute(op, name) for name in parameters if known and name in known.defaults}
            for name, (operand,) in operand_groups(op).items():
                is_variable = parameters[name].annotation is Variable
                if is_variable != is_resource(operand.type):
                    raise op.error(f"needs a {'variable' if is_variable else 'tensor'} as '{name}', not {operand.type}")
                element = op.operands[-1].type.element
                arguments[name] = Variable(builder, operand, element) if is_variable else Tensor(builder, operand)
            rule(**arguments)
            if op.previous:
                op.record_replacement(op.previous)
            op.erase("it is written out as reads, arithmetic and assignments")

    return decorate


def _broadcast(first: Shape | None, second: Shape | None) -> Shape | None:
    if first is None or second is None:
        return None
    pairs = zip_longest(reversed(first), reversed(second), fillvalue=1)
    return tuple(b if a == 1 or (a is None and b != 1) else a for a, b in pairs)[::-1]
