"""Writing a module of the `hlo` dialect as HLO that XLA can compile afresh.

XLA takes only programs that have not been through it. So a fusion becomes a call, layouts and schedules are dropped,
what is asynchronous becomes plain, and a bitcast, whose meaning lies in its layouts, becomes transposes and a reshape.
The values stay the same.
"""

import re
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

from workbench.dialects import hlo
from workbench.ir import (
    Block,
    Function,
    Module,
    Op,
    Symbol,
    TensorType,
    TupleType,
    Type,
    Value,
    is_integer,
    reachable_functions,
    referenced_functions,
)
from workbench.ir.attributes import DeferredString
from workbench.xla.hlo.syntax import QUOTED_ATTRIBUTES

OP_ID = re.compile(r"op([0-9]+)(_\w+)?")
"""The name of an instruction here: the id of its op, and a suffix if it only helps to compute that op's value."""

_NEGATIVE_ZERO = re.compile(r"-0(?![\w.])(?<![eE]-0)")
"""As XLA prints it. Its own parser takes that for the integer 0."""
_BOOKKEEPING = ("control-predecessors", "origin", "statistics", "schedule", "parameter_replication", "number")


def logical_text(module: Module, entry: str | None = None, *, observable: bool = False) -> str:
    """Return the HLO of the function `entry` and of all that it calls. Its parameters are the function's arguments.

    With `observable`, even an instruction that only passes an array on leaves an op when converted to StableHLO.
    """
    main = module.entry(entry)
    functions = [main, *reachable_functions([main])]
    callees = {caller: [one for op in caller.walk() for one in referenced_functions(op)] for caller in functions}
    writer = _Writer(module, observable)
    try:
        for function in TopologicalSorter(callees).static_order():
            writer.computation(function, is_entry=function is main)
    except CycleError:
        raise main.error("reaches a function that calls itself, and HLO has no recursion") from None
    header = [f"HloModule module{module.id}"]
    if attributes := module.get("hlo.frontend_attributes"):
        header.append(f"frontend_attributes={attributes}")
    return "\n".join([", ".join(header), *writer.lines])


class _Writer:
    def __init__(self, module: Module, observable: bool) -> None:
        self.module, self.observable = module, observable
        self.lines: list[str] = []
        self.names: dict[Value, str] = {}

    def computation(self, holder: Op, *, is_entry: bool = False) -> None:
        block = holder.body
        for op in block.ops:
            if op.regions:
                self.computation(op)
        self.lines.append(f"{'ENTRY ' * is_entry}{_computation_name(holder)} {{")
        self.parameters(block)
        for op in block.ops_without_terminator:
            self.instruction(op)
        returned = block.terminator.operands
        if len(returned) != 1:
            self.emit(
                f"ROOT results{holder.id}", TupleType(value.type for value in returned), "tuple", self.of(returned)
            )
        else:
            self.mark_root(self.names[returned[0]])
        self.lines.append("}")

    def mark_root(self, name: str) -> None:
        row = next(row for row in reversed(range(len(self.lines))) if self.lines[row].startswith(f"{name} = "))
        self.lines[row] = f"ROOT {self.lines[row]}"

    def parameters(self, block: Block) -> None:
        for argument in block.arguments:
            whole = next((op for op in argument.users if op.name == hlo.PARAMETER and len(op.operands) == 1), None)
            is_same = whole is not None and not isinstance(whole.result.type, TupleType)
            attributes = self.attributes(whole) if whole and is_same else ""
            name = f"argument{argument.id}"
            self.names[argument] = self.emit(name, argument.type, "parameter", [str(argument.index)], attributes)

    def instruction(self, op: Op) -> None:
        if op.dialect != "hlo":
            raise op.error("cannot stand among HLO instructions")
        name, type_, operands = f"op{op.id}", op.result.type, self.of(op.operands)
        is_copied = self.observable and op.name in (hlo.PARAMETER, hlo.GET_TUPLE_ELEMENT) and type_.is_static
        name += "_passed" * is_copied
        if isinstance(given := op.get(hlo.LITERAL), str) and hlo.ELIDED in given:
            raise op.error(
                f"has lost its values: XLA printed the constant {hlo.instruction_name(op) or 'here'} as {hlo.ELIDED}, "
                "so this program cannot run; dump it with --xla_dump_large_constants, or as a proto"
            )
        if op.name == hlo.PARAMETER:
            name = self.parameter(op, name)
        elif op.name == hlo.CONSTANT:
            literal = str(op.require(hlo.LITERAL, (str, DeferredString)))
            literal = literal if is_integer(type_) else _NEGATIVE_ZERO.sub("-0.0", literal)
            self.emit(name, type_, "constant", [literal], self.attributes(op, hlo.LITERAL))
        elif op.name == hlo.FUSION:
            callee = _computation_name(op) if op.regions else self.spell(op, "calls")
            self.emit(name, type_, "call", operands, f", to_apply={callee}")
        elif _is_plain_start(op):
            pass  # It is computed where it is done.
        elif len(operands) == 1 and (start := op.operands[0].op) and _is_plain_start(start):
            opcode = hlo.opcode(start).removesuffix("-start")
            attributes = self.attributes(
                start, "backend_config", "cross_program_prefetch_index", "async_execution_thread"
            )
            if opcode == "async":
                opcode, attributes = "call", f", to_apply={self.spell(start, 'calls')}"
            self.emit(name, type_, opcode, self.of(start.operands), attributes)
        elif op.name == hlo.BITCAST and len(operands) == 1:
            self.bitcast(op, name)
        elif op.name == hlo.COPY and len(operands) == 1 and not isinstance(type_, TensorType):
            name = operands[0]
        elif op.name == hlo.CUSTOM_CALL:  # The code that it calls does care about layouts.
            has_layouts = "operand_layout_constraints" in op
            self.emit(name, type_, "custom-call", operands, self.attributes(op), layouts=has_layouts)
        else:
            # Such a call becomes one kernel, which only what XLA has already lowered can be.
            private = ("frontend_attributes",) * ("xla_cpu_small_call" in str(op.get("frontend_attributes")))
            self.emit(name, type_, hlo.opcode(op), operands, self.attributes(op, "backend_config", *private))
        self.names[op.result] = self.emit(f"op{op.id}", type_, "copy", [name]) if is_copied else name

    def parameter(self, op: Op, name: str) -> str:
        """Return the name of its value, which is its operand or a tuple of its operands."""
        type_ = op.result.type
        if op.operand_types == (type_,) or (len(op.operands) == 1 and not isinstance(type_, TupleType)):
            return self.names[op.operands[0]]
        if len(op.operands) != len(hlo.leaves(type_)):
            raise op.error(f"has {len(op.operands)} operands for a {type_}")
        return self.tuple_of(iter(self.of(op.operands)), type_, name)

    def tuple_of(self, leaves: Iterator[str], type_: Type, name: str) -> str:
        if not isinstance(type_, TupleType):
            return next(leaves)
        members = [self.tuple_of(leaves, member, f"{name}_{index}") for index, member in enumerate(type_.members)]
        return self.emit(name, type_, "tuple", members)

    def bitcast(self, op: Op, name: str) -> None:
        source, result = op.operands[0].type, op.result.type
        (source_order, source_sizes, source_tiles), (order, sizes, tiles) = _physical(op, source), _physical(op, result)
        if (source_tiles or tiles) and (source_sizes, source_tiles) != (sizes, tiles):
            raise op.error("reinterprets memory that is laid out in a TPU's tiles, so it can run only there")
        stored = TensorType(source_sizes, source.element)
        value = self.emit(f"{name}_stored", stored, "transpose", self.of(op.operands), _dimensions(source_order))
        if source.element is not result.element:
            # XLA converts to a narrower type by adding a dimension, and to a wider one by taking one away.
            have, want = source.size or 1, result.size or 1
            before = [want, have // want] if have > want else [have]
            after = [have, want // have] if want > have else [want]
            value = self.emit(f"{name}_flat", TensorType(before, source.element), "reshape", [value])
            value = self.emit(f"{name}_bits", TensorType(after, result.element), "bitcast-convert", [value])
        value = self.emit(f"{name}_read", TensorType(sizes, result.element), "reshape", [value])
        self.emit(name, result, "transpose", [value], _dimensions(sorted(range(len(order)), key=order.__getitem__)))

    def emit(
        self, name: str, type_: Type, opcode: str, operands: Sequence[str], rest: str = "", *, layouts: bool = False
    ) -> str:
        self.lines.append(f"{name} = {hlo.spell_shape(type_, layouts=layouts)} {opcode}({', '.join(operands)}){rest}")
        return name

    def of(self, values: Sequence[Value]) -> list[str]:
        return [self.names[value] for value in values]

    def attributes(self, op: Op, *omitted: str) -> str:
        kept = op.attributes.without(*_BOOKKEEPING, *omitted)
        return "".join(f", {key}={self.spell(op, key)}" for key in kept)

    def spell(self, op: Op, key: str) -> str:
        def callee(symbol: object) -> str:
            function = self.module.lookup(symbol.name) if isinstance(symbol, Symbol) else None
            if not isinstance(function, Function):
                raise op.error(f"has a '{key}' that names no function")
            return _computation_name(function)

        value = op.require(key, (str, Symbol, tuple))
        if isinstance(value, str):
            return f'"{value}"' if key in QUOTED_ATTRIBUTES else value
        return callee(value) if isinstance(value, Symbol) else f"{{{', '.join(map(callee, value))}}}"


def _is_plain_start(op: Op) -> bool:
    """Return whether `op` starts an asynchronous instruction, and is used only to wait for that."""
    done = f"{op.name.removesuffix('_start')}_done"
    return op.name.endswith("_start") and all(user.name == done for user in op.users)


def _computation_name(holder: Op) -> str:
    """Shardy knows the body of a manual computation by its name."""
    stem = re.match(r"[A-Za-z_][\w.-]*", str(holder.get("sym_name", "")), re.ASCII)
    return f"{stem[0] if stem else 'fused'}.{holder.id}"


def _physical(op: Op, type_: Type) -> tuple[list[int], list[int], list[str]]:
    """Return an array's dimensions from major to minor, their sizes in that order, and its tiles."""
    listed, _, details = hlo.layout_of(type_).strip("{}").partition(":")
    order, shape = [int(dimension) for dimension in re.findall("[0-9]+", listed)][::-1], type_.static_shape
    if shape is None or sorted(order) != list(range(len(shape))):
        raise op.error(f"needs arrays of static shape with valid layouts, not a {hlo.spell_shape(type_)}")
    return order, [shape[dimension] for dimension in order], re.findall(r"T(?:\([^)]*\))+", details)


def _dimensions(order: Sequence[int]) -> str:
    return f", dimensions={{{','.join(map(str, order))}}}"
