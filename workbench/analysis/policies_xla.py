"""The `xla` policy: what legalization can compile, read from the kernel table."""

from collections.abc import Iterator

from workbench.analysis.constraints import SHAPE, VALUE, ConstraintSet, Needs
from workbench.analysis.device_support import (
    STABLEHLO_DIALECTS,
    folding_inputs,
    operand_name,
    value_operands,
    why_unsupported,
)
from workbench.analysis.devices import parse_device
from workbench.analysis.policies import PolicySet, Refusal, UnprovenShapes, policy
from workbench.analysis.value_flow import known_type, ops_run_by
from workbench.dialects import tf
from workbench.ir import Block, Op, Value, is_integer
from workbench.ops.containers import is_placeholder
from workbench.ops.control_flow import Branch, ControlFlow, Loop, forwarded_from
from workbench.ops.feeds import DeviceFeed
from workbench.ops.interfaces import Checks, Collective, HostTransfer, Measures
from workbench.ops.stores import is_store

_LARGEST_SPECIALIZATION = 64
"""A program is compiled anew for each value that it is specialized on, which suits shapes and axes but not data."""


@policy()
def compilable(op: Op, results: ConstraintSet) -> Needs | Refusal:
    verdict = _needs(op, results, ())
    if isinstance(verdict, Refusal) or not op.has(ControlFlow):
        return verdict
    for inner in ops_run_by([op]):
        if reason := _shape_doubt(inner):
            return UnprovenShapes(reason if inner is op else f"holds {inner.name}, which {reason}", verdict)
    return verdict


XLA = PolicySet(compilable)


def _needs(op: Op, results: ConstraintSet, entered: tuple[Block, ...]) -> Needs | Refusal:
    if reason := _objection(op):
        return Refusal(reason)
    needed = ConstraintSet(dict.fromkeys(op.operands, SHAPE))
    if VALUE in results.values():
        if (inputs := folding_inputs(op)) is None:
            return Refusal("has a value only at run time")
        if bulky := next((value for value in inputs if not _is_small(value, op)), None):
            return Refusal(f"computes it from a {bulky.type}, which is too much to specialize a program on")
        needed.add(inputs, VALUE)
    if op.has(ControlFlow):
        return _needs_of_bodies(op, needed, entered)
    needed.add([op.operands[index] for index in value_operands(op)], VALUE)
    return needed


def _objection(op: Op) -> str | None:
    if op.has(Collective) or (op.has(HostTransfer) and not op.has(DeviceFeed)):
        return "communicates, which only a TPU computation can do on the device"
    if op.regions and not op.has(ControlFlow) and op.dialect not in STABLEHLO_DIALECTS:
        return "holds other ops, and is neither a branch nor a loop"
    if reason := why_unsupported(op):
        return reason
    if op.has(Checks):
        return "may fail, which only the host can report"
    if "device" in op and (name := parse_device(op.require("device", str))) and name.type == "CPU":
        return f"is placed on {op['device']} by the program"
    for result in op.results:
        if tf.is_resource(result.type) and forwarded_from(result) is result and not is_store(result):
            return "gives a variable's handle, which only the host has"
    return None


def _is_small(value: Value, user: Op) -> bool:
    if value.type.size is not None:
        return value.type.size <= _LARGEST_SPECIALIZATION or tf.is_constant(value)
    # The shape of a tensor of unknown rank, and arithmetic on it.
    is_shape = value.op is not None and value.op.has(Measures)
    return is_shape or (is_integer(value.type) and not user.results[0].type.is_static)


def _needs_of_bodies(op: Op, needed: ConstraintSet, entered: tuple[Block, ...]) -> Needs | Refusal:
    flow = ControlFlow.cast(op)
    blocks = flow.blocks
    for block in blocks:
        if block in entered:
            return Refusal("is recursive")
        inner, askers = ConstraintSet(), dict[Value, str]()
        for nested in reversed(block.ops_without_terminator):
            verdict = _needs(nested, inner.on(nested.results), (*entered, block))
            if isinstance(verdict, Refusal):
                asked = [askers[result] for result in nested.results if result in askers]
                context = f"gives the {asked[0]} but " if asked and not _objection(nested) else ""
                return Refusal(f"holds {nested.name}, which {context}{verdict.reason}")
            inner.merge(verdict)
            for index, operand in enumerate(nested.operands):
                if verdict.get(operand) is VALUE:
                    own = f"{operand_name(nested, index)} of {nested.name}"
                    askers[operand] = next((askers[result] for result in nested.results if result in askers), own)
        for value, need in inner.items():
            if value.block is not block:
                needed.add(value, need)
            elif value.op is None and need is VALUE:
                if op.has(Loop) and not Loop.cast(op).is_invariant(value.index):
                    what = askers.get(value, "value of an operand")
                    return Refusal(f"changes its value #{value.index}, but the {what} must be known at compile time")
                needed.add(flow.inputs[value.index], VALUE)
        needed.add([value for value in block.terminator.operands if value.block is not block], SHAPE)
    return needed


def _shape_doubt(op: Op) -> str | None:
    """Return why the types do not prove that control flow, or an op in it, keeps one shape for each value."""
    if op.name == "tf.AssignVariableOp" and not known_type(op.operands[1]).is_static:
        return "may change the shape of its variable"
    flow = Loop.of(op) or Branch.of(op)
    if flow and (unsteady := next(_unsteady_results(op, flow.blocks), None)) is not None:
        cause = "from one iteration to the next" if op.has(Loop) else "between its branches"
        return f"has a result, #{unsteady}, whose shape may differ {cause}"
    return None


def _unsteady_results(op: Op, blocks: list[Block]) -> Iterator[int]:
    for index, result in enumerate(op.results):
        if result.type.dtype is None:
            continue
        yielded = [block.terminator.operands[index] for block in blocks[op.has(Loop) :]]
        if op.has(Loop) and not Loop.cast(op).is_invariant(index):
            first, last = known_type(op.operands[index]), known_type(yielded[0])
            declared = blocks[1].arguments[index].type
            if not (
                tf.are_cast_compatible(first, last) and (declared.is_static or (first.is_static and first is last))
            ):
                yield index
        elif op.has(Branch):
            values = {source for source in map(forwarded_from, yielded) if not is_placeholder(source)}
            types = {known_type(value) for value in values}
            if len(values) > 1 and not (len(types) == 1 and types.pop().is_static):
                yield index
