"""The one account of calls, branches and loops: what they run, and how values reach it and come back.

An op in functional form names functions, and is a `Caller`. One in region form holds its blocks itself.
`ControlFlow` and its subclasses answer for both alike.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

from workbench.ir import Block, Function, Module, Symbol, Value, resolve
from workbench.ops.definition import Trait
from workbench.ops.interfaces import Forwards


class Caller(Trait):
    """The op runs the functions that some of its attributes name, on the operands at `passed`."""

    def __init__(self, *attributes: str, passed: slice = slice(None)) -> None:
        self.attributes = attributes
        self.passed = passed

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The operands that become the functions' arguments."""
        return self.op.operands[self.passed]

    @inputs.setter
    def inputs(self, values: Iterable[Value]) -> None:
        operands = list(self.op.operands)
        operands[self.passed] = values
        self.op.operands = operands

    @property
    def symbols(self) -> list[Symbol]:
        """The functions' names, in the order of the attributes; an error at the op if one is missing."""
        named = [self.op.require(attribute, (Symbol, tuple)) for attribute in self.attributes]
        symbols = [symbol for item in named for symbol in (item if isinstance(item, tuple) else [item])]
        if not all(isinstance(symbol, Symbol) for symbol in symbols):
            raise self.op.error(f"must name functions in '{self.attributes[0]}'")
        return symbols

    @property
    def callees(self) -> list[Function]:
        """The functions, declarations included; an error at the op if the module lacks one."""
        return [resolve(self.op, symbol) for symbol in self.symbols]

    @callees.setter
    def callees(self, functions: Iterable[Function]) -> None:
        symbols = [Symbol(function.symbol) for function in functions]
        is_list = isinstance(self.op.get(self.attributes[0]), tuple)
        self.op.update(dict(zip(self.attributes, [symbols] if is_list else symbols, strict=True)))

    @property
    def functions(self) -> list[Function]:
        """The functions if the module has a body for each, and otherwise none."""
        module, found = self.op.enclosing(Module), []
        for named in map(self.op.get, self.attributes):
            for symbol in named if isinstance(named, tuple) else [named]:
                function = module.lookup(symbol.name) if module and isinstance(symbol, Symbol) else None
                if function is None or function.is_declaration:
                    return []
                found.append(function)
        return found

    @property
    def blocks(self) -> list[Block]:
        return [function.body for function in self.functions]


class DeviceCall(Caller):
    """A call that also says where its function runs, and so cannot be inlined."""

    def annotate_parameters(self, name: str, values: Mapping[int, object]) -> None:
        """Set the attribute `name` of the arguments that the operands at the keys of `values` become."""
        (function,) = self.callees
        if max(values, default=-1) >= (count := len(function.signature.inputs)):
            raise self.op.error(f"has {len(self.op.operands)} operands, but @{function.symbol} takes {count}")
        function.annotate_arguments(name, values)


class ControlFlow(Trait):
    """A call, a branch or a loop: the op does nothing but run blocks."""

    @property
    def blocks(self) -> list[Block]:
        """What the op may run; nothing if a function has no body."""
        return caller.blocks if (caller := Caller.of(self.op)) else self.op.blocks

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The operands that become the blocks' arguments."""
        return self.op.operands

    def flows(self) -> Iterator[tuple[Value, Value]]:
        """Each (source, target) where the op may make the target hold the source."""
        for block in self.blocks:
            yield from zip(self.inputs, block.arguments, strict=False)
            yield from zip(block.terminator.operands, self.op.results, strict=False)


class Call(ControlFlow):
    """The op runs one function on its operands, and may be replaced by that function's body."""

    @property
    def callee(self) -> Function:
        return Caller.cast(self.op).callees[0]


class PartitionedCall(Call):
    """TensorFlow's own call of a `tf.function`, whose types need not be exactly those of the function."""


class Branch(ControlFlow):
    """The op runs one of its blocks, as its first operand chooses."""

    @property
    def selector(self) -> Value:
        return self.op.operands[0]

    @property
    def inputs(self) -> tuple[Value, ...]:
        return self.op.operands[1:]

    @property
    def count(self) -> int:
        return len(self.op.regions) or len(Caller.cast(self.op).symbols)

    def taken(self, choice: NDArray[Any]) -> int:
        """The index of the block that runs when the selector is `choice`."""
        raise NotImplementedError


class If(Branch):
    """The first block runs if the selector is true, and otherwise the second."""

    def taken(self, choice: NDArray[Any]) -> int:
        return 0 if is_true(choice) else 1


class Case(Branch):
    """The selector is the index of the block that runs. One out of range means the last."""

    def taken(self, choice: NDArray[Any]) -> int:
        if choice.size != 1:
            raise self.op.error(f"needs one branch index, but gets {choice.size}")
        return int(choice.item()) if 0 <= choice.item() < self.count else self.count - 1


class Loop(ControlFlow):
    """The op runs its body for as long as its condition holds.

    The operands go to the condition. That yields a predicate, and may follow it with new values. Those, or else its
    own arguments, go to the body if the predicate holds, and otherwise become the results. What the body yields goes
    to the condition again.
    """

    @property
    def condition(self) -> Block:
        return self.blocks[0]

    @property
    def body(self) -> Block:
        return self.blocks[1]

    @property
    def forwarded(self) -> tuple[Value, ...]:
        """What the condition hands to the body and the results."""
        condition = self.condition
        return condition.terminator.operands[1:] or condition.arguments

    def flows(self) -> Iterator[tuple[Value, Value]]:
        if blocks := self.blocks:
            condition, body = blocks
            for sources in self.inputs, body.terminator.operands:
                yield from zip(sources, condition.arguments, strict=True)
            for targets in body.arguments, self.op.results:
                yield from zip(self.forwarded, targets, strict=True)

    def is_invariant(self, index: int) -> bool:
        """Whether the value at `index` is the operand at `index` in every iteration."""
        if not (blocks := self.blocks):
            return False
        condition, body = blocks
        return (
            forwarded_from(body.terminator.operands[index]) is body.arguments[index]
            and forwarded_from(self.forwarded[index]) is condition.arguments[index]
        )


class Wrapper(Trait):
    """The op runs its one region once, and its results are what that yields. It only groups or places ops."""


def is_true(predicate: NDArray[Any]) -> bool:
    """TensorFlow's rule: a scalar is true unless it is zero or an empty string, any other tensor unless it is empty."""
    return bool(predicate.item() if predicate.ndim == 0 else predicate.size)


def forwarded_from(value: Value) -> Value:
    """The first of the values that identities and loops hand on unchanged as `value`."""
    while (op := value.op) and (op.has(Forwards) or ((loop := Loop.of(op)) and loop.is_invariant(value.index))):
        value = op.operands[value.index]
    return value
