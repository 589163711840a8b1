"""The shape walk over a device program: every type must come out static, and what is known is written into the IR."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from workbench.analysis.device_support import STABLEHLO_DIALECTS, value_operands, why_unsupported
from workbench.dialects import tf
from workbench.ir import F32, Block, Builder, Function, Op, TensorType, Type, Value, WorkbenchError, is_integer, omit
from workbench.ir.inlining import splice
from workbench.ops.containers import Itemwise, ListOp, OptionalOp, Placeholder, is_placeholder
from workbench.ops.control_flow import Branch, Loop, forwarded_from
from workbench.ops.definition import definition
from workbench.ops.infer import infer_types
from workbench.ops.interfaces import Forwards, HostTransfer
from workbench.ops.padded.rules import is_padded_selection, rule_for
from workbench.ops.partial import Partial, as_declared, only_type
from workbench.ops.rewiring import erase_carried
from workbench.passes.control_flow.loop_conditions import normalize_loops
from workbench.passes.legalization.compile_time_values import CompileTimeValues
from workbench.passes.legalization.list_shapes import ListShapes
from workbench.passes.legalization.mixed_slices import split_mixed_slice
from workbench.passes.legalization.padding.control_flow import PaddedLoop, merge_padded, return_sizes
from workbench.passes.legalization.padding.lists import PaddedLists
from workbench.passes.legalization.padding.padder import Padder
from workbench.passes.legalization.padding.retrying import LoopGrewError, Place, until_bounds_hold
from workbench.passes.legalization.padding.value_ranges import ValueRanges
from workbench.passes.legalization.templates import constant_operands, preferred_constants, template
from workbench.passes.legalization.workbench_flatten_program import erase_unused_ops
from workbench.passes.shapes.inference import infer_results
from workbench.passes.shapes.walk import Walk

_LONGEST_SHAPE = 64


def resolve_shapes(function: Function, *, pads: bool = True) -> None:
    """Make the types in `function`, which has regions for control flow and no calls, static.

    If it `pads`, a size that is known only at run time gives way to a bound. Otherwise it is an error.
    """
    for argument in function.arguments:
        if not argument.type.is_static or argument.type.dtype is None or tf.is_string(argument.type):
            need = "numbers of a static shape; give inputs, or static types"
            raise function.error(f"takes a {argument.type} as argument {argument.index}, but a device takes {need}")
    normalize_loops(function)
    resolver = until_bounds_hold(function, lambda bounds: _Resolver(function, bounds, pads=pads).resolved())
    for op in function.walk(*Placeholder.names()):
        op.replace_with(_zeros(op, _declared_type(op)), "nothing reads its elements")
    if any(map(tf.is_variant, function.body.terminator.operand_types)):
        raise function.body.terminator.error("returns a tensor list, which cannot leave a device; stack it first")
    erase_unused_ops(function)
    resolver.lists.finish()
    function.update_signature()


class _Resolver(Walk):
    """Keeps what it knows in the IR itself: types on the values, and constants in place of the operands needed."""

    def __init__(self, function: Function, loop_bounds: Mapping[Place, int], *, pads: bool) -> None:
        super().__init__()
        self.function, self.loop_bounds, self.pads = function, loop_bounds, pads
        self.values = CompileTimeValues()
        self.lists = ListShapes(function, self.values)
        self.constants: dict[Value, Value] = {}
        self.seen: dict[object, list[Type]] = {}
        """Result types, for the signatures that no operand's value bears on."""
        self.padder = Padder(self.values, ValueRanges(self.values, self.lists.families), self.resolve_computation)
        self.padded_lists = PaddedLists(self.padder, self.lists.families)
        self.loops: dict[Op, PaddedLoop] = {}

    def resolved(self) -> Self:
        self.run(self.function.body)
        return_sizes(self.padder, self.function)
        self.padder.finish()
        return self

    def get(self, values: Sequence[Value]) -> list[Partial]:
        return [only_type(value.type) for value in values]

    def set(self, values: Sequence[Value], inferred: Sequence[Partial]) -> None:
        _retype(values, [item.type for item in inferred])

    def visit(self, op: Op) -> None:
        # Splitting a branch's result erases the identities that follow it.
        if not op.is_attached or op is op.block.last or (op.results and op.results[0] in self.padder.padded):
            return
        if op.dialect in STABLEHLO_DIALECTS and not self.padder.takes_padding(op):
            return
        if (types := self.seen.get(_signature(op))) is not None:  # A large model repeats a few hundred signatures.
            self.values.visit(op)
            _retype(op.results, types)
        elif op.regions and op.has(Branch):
            self.resolve_branch(Branch.cast(op))
        elif op.regions and op.has(Loop):
            self.resolve_loop(Loop.cast(op))
        elif op.has(Placeholder):
            op.result.type = _declared_type(op)
        elif op.has(OptionalOp) or (op.has(Forwards) and "_XlaSharding" not in op):
            optional = OptionalOp.of(op)
            if optional and is_placeholder(optional.container) and op.result.type.is_static:
                op.set_operand(0, _zeros(op, op.result.type))
            op.replace_with(op.operands, "it only hands on its operand")
        elif op.has(ListOp) and not why_unsupported(op):
            self.resolve_list_op(ListOp.cast(op))
        elif self.padder.takes_padding(op):
            self.pin_sizes(op)
            self.padder.pad(op)
        elif op.has(HostTransfer):
            self.resolve_transfer(op)
        elif op.has(Itemwise) and op.operands[0].type.dtype is None:
            self.padded_lists.refuse_arithmetic(op)
            op.result.type = op.operands[0].type
        elif op.name == "tf.StridedSlice":
            for part in (*split_mixed_slice(op, self.values.is_known), op):
                self.resolve_or_pad(part)
        else:
            self.resolve_or_pad(op)

    def resolve_or_pad(self, op: Op) -> None:
        if is_padded_selection(op):
            needs_padding = not all(map(self.values.is_known, op.operands))
        else:
            needs_padding = not why_unsupported(op) and not self.pin_sizes(op) and rule_for(op) is not None
        if needs_padding and self.pads:
            self.padder.pad(op)
        else:
            self.resolve_computation(op)

    def pin_sizes(self, op: Op) -> bool:
        """Make constants of needed operands that only look like run-time data. Return whether all are known now."""
        unknown = [index for index in value_operands(op) if not self.values.is_known(op.operands[index])]
        for index in list(unknown):
            elements = self.padder.ranges.elements(value := op.operands[index])
            if (
                elements is not None
                and value not in self.padder.padded
                and all(isinstance(size, int) for size in elements.flat)
            ):
                op.set_operand(index, tf.constant(Builder.before(op), elements.astype(value.type.dtype)))
                unknown.remove(index)
        return not unknown

    def resolve_list_op(self, access: ListOp) -> None:
        if self.pads and not self.padded_lists.prepare(access):
            return
        self.pin_operands(access.op)
        self.lists.resolve(access)
        if self.pads and not access.measures:
            self.padded_lists.complete(access)

    def resolve_loop(self, loop: Loop) -> None:
        _drop_invariants(loop)
        self.loops[loop.op] = padded = PaddedLoop(self.padder, loop, self.loop_bounds)
        padded.enter()
        self.follow(loop.op)
        padded.leave()

    def resolve_transfer(self, op: Op) -> None:
        if not all(type_.is_static for type_ in op.result_types):
            received = infer_results(op, self.get(op.operands)) or self.get(op.results)
            if len(received) != len(op.results):
                raise op.error(f"has {len(op.results)} results, but the host is said to send {len(received)}")
            self.set(op.results, list(map(as_declared, received, op.result_types)))
        for index, type_ in enumerate(op.result_types):
            if not type_.is_static:
                raise op.error(f"receives a {type_} from the host as result #{index}; a device needs its static shape")

    def resolve_computation(self, op: Op) -> None:
        signature = _signature(op)
        if op.has(Itemwise):
            op.result.type = op.operands[0].type  # Its operands were optionals.
        if op.name != "tf.CollectiveAssignGroupV2":
            self.values.visit(op)
        if why_unsupported(op) or any(type_.dtype is None for type_ in op.operand_types):
            self.fold_or_refuse(op)
            return
        takes_values = self.pin_operands(op)
        types = None if definition(op.name).lower else infer_types(op, constant_operands(op))
        if types is None or not all(type_.is_static for type_ in types):
            types = list(template(op).terminator.operand_types)
        _retype(op.results, types)
        if not takes_values:
            self.seen[signature] = types
        if op.name == "tf.CollectiveAssignGroupV2":
            size = (op.operands[0].type.static_shape or (1,))[-1]
            op.results[0].replace_uses(tf.constant(Builder.before(op), size, op.results[0].type))

    def pin_operands(self, op: Op) -> bool:
        """Make constants of the operands that `op` needs or would like at compile time. False if there are none."""
        required = value_operands(op)
        wanted = dict.fromkeys([*required, *preferred_constants(op)])
        for index in wanted:
            value = op.operands[index]
            if self.values.is_known(value):
                op.set_operand(index, self.constant(value))
            elif index in required:
                raise self.values.run_time_error(op, index)
        return bool(wanted)

    def constant(self, value: Value) -> Value:
        if tf.is_constant(value):
            return value
        if value not in self.constants:
            assert value.op is not None
            self.constants[value] = tf.constant(Builder.after(value.op), self.values.array(value), value.type.element)
        return self.constants[value]

    def fold_or_refuse(self, op: Op) -> None:
        """An op that only the host can run is welcome if it runs now, as shape arithmetic with `ListDiff` does."""
        if not op.results or not self.values.is_known(op.results[0]):
            raise _unsupported(op, self.function)
        if not tf.is_constant(op.results[0]):
            op.replace_with([self.constant(result) for result in op.results], "it is computed at compile time")

    def resolve_branch(self, branch: Branch) -> None:
        op, selector = branch.op, branch.selector
        if selector.type.size != 1:
            raise op.error(f"chooses its branch by a {selector.type}, not by a scalar")
        if self.values.is_known(selector):
            taken = branch.blocks[branch.taken(self.values.array(selector).reshape(()))]
            self.set(op.results, self.run(taken))
            splice(op, taken, "its branch is known at compile time")
        else:
            self.follow(op)

    def merge(self, op: Op, outputs: Sequence[Sequence[Partial]]) -> None:
        blocks = Branch.cast(op).blocks
        for result in op.results:
            _split_by_branch(op, result, blocks)
        settled = [result.index for result in op.results if self.merge_yields(op, result, blocks)]
        for block in blocks:
            block.terminator.operands = omit(block.terminator.operands, settled)
        op.erase_results(settled)

    def merge_yields(self, op: Op, result: Value, blocks: Sequence[Block]) -> bool:
        """Type `result` as what all branches yield. True if its users could be given that without the branches."""
        yields = [(block.terminator, block.terminator.operands[result.index]) for block in blocks]
        real = [(terminator, value) for terminator, value in yields if not is_placeholder(value)]
        if not real:
            placeholder = yields[0][1].op
            assert placeholder is not None
            result.replace_uses(Builder.before(op).insert(placeholder.clone()).result)
            return True
        first = real[0][1]
        is_list = tf.is_variant(first.type)
        if not is_list and any(value.type is not first.type or value in self.padder.padded for _, value in real):
            if self.pads and len({(value.type.rank, value.type.element) for _, value in real}) == 1:
                merge_padded(self.padder, result, blocks)
                return False
            error = op.error(f"has branches that give result #{result.index} different shapes, which XLA cannot")
            for terminator, value in real:
                error.note(f"this branch yields a {value.type}", terminator)
            raise error
        result.type = first.type
        if is_integer(first.type) and (first.type.size or 0) <= _LONGEST_SHAPE:
            arrays = [self.values.array(value) for _, value in real if self.values.is_known(value)]
            if len(arrays) == len(real) and all(np.array_equal(array, arrays[0]) for array in arrays):
                result.replace_uses(tf.constant(Builder.before(op), arrays[0], first.type))
                return True
        for terminator, value in yields:
            if is_placeholder(value):
                filler = self.lists.empty_like(first, terminator) if is_list else _zeros(terminator, first.type)
                terminator.set_operand(result.index, filler)
        return False

    def widen(self, loop: Loop, state: list[Partial], following: list[Partial]) -> list[Partial]:
        """On a device there is nothing to forget: a loop value that changes its size is padded, or else an error."""
        op, verdict, end = loop.op, loop.condition.terminator, loop.body.terminator
        if (predicate := verdict.operands[0]).type.size != 1:
            raise verdict.error(f"yields a {predicate.type} as the loop's condition, not a scalar")
        needed: dict[Place, int] = {}
        for index, (first, last) in enumerate(zip(op.operands, end.operands, strict=True)):
            if tf.is_variant(first.type) or (own := self.loops[op].needed_bounds(index)) == {}:
                continue
            change = f"enters as a {first.type} and leaves the body as a {last.type}"
            error = op.error(f"has a value that {change}; on the device a loop value keeps its rank, and needs a bound")
            error.note("the new shape is made here", last.op or end)
            if own is None or not self.pads:
                raise error
            needed |= own
        if needed:
            raise LoopGrewError(needed, error)
        return state


def _signature(op: Op) -> object:
    return op.name, op.attributes, op.operand_types, op.result_types


def _drop_invariants(loop: Loop) -> None:
    """Make all that reads a value which `loop` never changes read its operand, and stop carrying it."""
    op, (condition, body) = loop.op, loop.blocks
    condition.terminator.operands = condition.terminator.operands[:1]
    invariant = [index for index in range(len(op.operands)) if loop.is_invariant(index)]
    for values in op.results, condition.arguments, body.arguments:
        for index in invariant:
            values[index].replace_uses(op.operands[index])
    erase_carried(op, invariant)


def _split_by_branch(op: Op, result: Value, blocks: Sequence[Block]) -> None:
    """Replace a result of several shapes by one for each branch, if only branches that are chosen alike read it.

    That is how the gradient of a `tf.cond` gets the intermediate values of each branch.
    """
    yields = [block.terminator.operands[result.index] for block in blocks]
    if len({value.type for value in yields if not is_placeholder(value)}) < 2:
        return
    while forwarder := next(filter(Forwards.holds_for, result.users), None):
        forwarder.replace_with(forwarder.operands, "it only hands on its operand")
    uses = [(user, index, _branch_taken(op, user)) for user, index in result.uses]
    if any(branch is None for *_, branch in uses):
        return
    placeholders = [Builder.before(block.terminator).value("tf.OptionalNone", [], result.type) for block in blocks]
    for block, placeholder in zip(blocks, placeholders, strict=True):
        block.terminator.set_operand(result.index, placeholder)
    for taken, value in enumerate(yields):
        own = op.add_result(value.type)
        for number, (block, placeholder) in enumerate(zip(blocks, placeholders, strict=True)):
            block.terminator.operands += (value if number == taken else placeholder,)
        for user, index, branch in uses:
            if branch == taken:
                user.set_operand(index, own)


def _branch_taken(op: Op, user: Op) -> int | None:
    """Return the branch that `op` has taken whenever `user` runs, or None if it may be any."""
    for holder in user.ancestors():
        is_alike = holder.name == op.name and len(holder.regions) == len(op.regions)
        if is_alike and forwarded_from(holder.operands[0]) is forwarded_from(op.operands[0]):
            return next(number for number, region in enumerate(holder.regions) if region.contains(user))
    return None


def _retype(values: Sequence[Value], types: Sequence[Type]) -> None:
    for value, type_ in zip(values, types, strict=True):
        value.type = type_


def _declared_type(placeholder: Op) -> Type:
    type_, shape = placeholder.result.type, getattr(placeholder.get("shape"), "shape", None)
    return TensorType([size or 0 for size in type_.shape or shape or ()], type_.element if type_.dtype else F32)


def _zeros(user: Op, type_: Type) -> Value:
    return tf.constant(Builder.before(user), 0, type_)


def _unsupported(first: Op, function: Function) -> WorkbenchError:
    """One error for `first` and all that follows it and cannot be compiled either."""
    ops = list(function.walk())
    found: dict[tuple[str, str], list[Op]] = {}
    for op in ops[ops.index(first) :]:
        reason = None if op is op.block.last or op.name == "tf.Const" else why_unsupported(op)
        if reason or op is first:
            found.setdefault((op.name, reason or "uses a variable that is not passed by value"), []).append(op)
    names = ", ".join(dict.fromkeys(name for name, _ in found))
    advice = "add a kernel with @workbench.kernels.kernel(name), or use outside compilation"
    error = WorkbenchError(f"cannot compile {names} for the device; {advice}", first.location, first.id)
    for (name, reason), group in found.items():
        count = "once" if len(group) == 1 else f"{len(group)} times, first"
        error.note(f"'{name}' {reason}; it is used {count} here", group[0])
    return error
