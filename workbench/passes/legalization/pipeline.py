"""From the module that a compile op holds to pure StableHLO."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from numpy.typing import NDArray

from workbench.analysis.device_support import folding_inputs, value_operands
from workbench.analysis.value_flow import flows, ops_run_by
from workbench.dialects import tf
from workbench.ir import Function, Journal, Module, Op, Type, Value, WorkbenchError, is_integer
from workbench.ops.containers import OptionalOp, is_placeholder
from workbench.ops.control_flow import Branch, ControlFlow, Loop, forwarded_from
from workbench.ops.interfaces import Measures, StaysOnDevice
from workbench.ops.padded.rules import rule_for, value_rule
from workbench.passes import Pass, Pipeline, expand
from workbench.passes.legalization.workbench_apply_compile_metadata import ApplyCompileMetadata
from workbench.passes.legalization.workbench_resolve_shapes import ResolveShapes
from workbench.passes.legalization.workbench_specialize_values import SpecializeValues
from workbench.passes.preparation.workbench_specialize_inputs import SpecializeInputs
from workbench.protos import TPUCompileMetadataProto

_VARIABLES_TO_VALUES = (
    "tf-device-decompose-resource-ops",
    "workbench-expose-variable-updates",
    "tf-resource-op-lifting-for-main-function",
    "tf-promote-resources-to-args",
)


_LONGEST_SHAPE = 5
"""A longer vector of integers is more likely data."""


def device_passes(
    metadata: TPUCompileMetadataProto | None,
    argument_types: Sequence[Type],
    constants: Mapping[int, NDArray[Any]] | None = None,
    platform: str = "cpu",
) -> list[Pass]:
    """The passes that make StableHLO of an embedded module, for these arguments. `main` keeps all its arguments."""
    lowering = [f"xla-legalize-tf{{platform={platform}}}", f"workbench-legalize-host-transfers{{platform={platform}}}"]
    return [*shape_passes(metadata, argument_types, constants), *(step.pass_ for step in expand(lowering))]


def shape_passes(
    metadata: TPUCompileMetadataProto | None,
    argument_types: Sequence[Type],
    constants: Mapping[int, NDArray[Any]] | None = None,
    *,
    pads: bool = True,
) -> list[Pass]:
    """The first of `device_passes`. They leave one function of tf ops, on plain tensors of static shapes."""
    pipeline: list[Pipeline] = [
        SpecializeInputs(tuple(type_.text for type_ in argument_types)),
        [SpecializeValues.of(constants)] if constants else [],
        "tf-functional-control-flow-to-regions",
        "workbench-flatten-program",
        "workbench-simplify-control-flow",
        _VARIABLES_TO_VALUES if any(map(tf.is_resource, argument_types)) else [],
        ApplyCompileMetadata.of(metadata) if metadata is not None else ApplyCompileMetadata(),
        "workbench-lower-stacks-and-arrays",
        ResolveShapes(pads),
        "tf-tensor-list-ops-decomposition",
    ]
    return [step.pass_ for step in expand(pipeline)]


def value_arguments(module: Module, metadata: TPUCompileMetadataProto | None = None) -> list[int]:
    """The arguments of `main` whose values decide a shape, an axis or the like: each set of them is a program."""
    return list(value_users(module, metadata))


def value_users(module: Module, metadata: TPUCompileMetadataProto | None = None) -> dict[int, tuple[Op, int]]:
    """Return, for each of the `value_arguments`, the nearest op that needs it and the operand that it decides.

    Data differs in every step. So if some is among them, and the program compiles with padding instead, there are none.
    """
    users, types = _needed_arguments(module.entry()), module.entry().signature.inputs
    if any(_is_data(types[index]) for index in users) and all(type_.is_static for type_ in types):
        with Journal().recording(), suppress(WorkbenchError):
            trial = module.clone()
            for pass_ in shape_passes(metadata, types):
                pass_.apply(trial)
            return {}
    return users


def _is_data(type_: Type) -> bool:
    return bool(type_.rank) and (not is_integer(type_) or (type_.size or 0) > _LONGEST_SHAPE)


def _needed_arguments(main: Function) -> dict[int, tuple[Op, int]]:
    sources: dict[Value, list[Value]] = {}
    needed: dict[Value, tuple[Op, int]] = {}
    limits: dict[Value, list[Value]] = {}
    for op in ops_run_by(main.body.ops):
        if op.has(Loop):
            limits |= _limits_of_counters(Loop.cast(op))
        for source, target in flows(op):
            sources.setdefault(target, []).append(source)
        if op.has(Branch) or op.has(OptionalOp):
            for result in op.results if op.has(OptionalOp) else _chosen_results(op):
                sources.setdefault(result, []).extend(op.operands[:1])
        elif not op.has(ControlFlow):
            for index in value_operands(op):
                needed.setdefault(op.operands[index], (op, index))
    # A slice is bounded by its operand. Any other size that follows a counter is bounded by the counter's limit.
    unbounded = {value: user for value, user in needed.items() if not _takes_part(user[0])}
    for found, further in (unbounded, limits), (needed, {}):
        pending = list(found)
        for value in pending:
            inputs = (*(sources.get(value) or _deciding_inputs(value)), *further.get(value, ()))
            new = [source for source in dict.fromkeys(inputs) if source not in found]
            found.update(dict.fromkeys(new, found[value]))
            pending += new
    needed = unbounded | needed
    return {own.index: needed[own] for own in main.arguments if own in needed and own.type.dtype is not None}


def _takes_part(op: Op) -> bool:
    return (rule := rule_for(op)) is not None and rule.takes_part


def _limits_of_counters(loop: Loop) -> dict[Value, list[Value]]:
    """Return, for each argument of the loop's condition, what that compares any of them with."""
    arguments = loop.condition.arguments if loop.blocks else ()
    comparisons = [op for op in ops_run_by(loop.condition.ops if arguments else ()) if value_rule(op).excess]
    limits = [value for op in comparisons for value in op.operands if is_integer(value.type)]
    return dict.fromkeys(arguments, limits)


def _deciding_inputs(value: Value) -> Sequence[Value]:
    """Return what to specialize on to know `value`. A selection's places are padded instead: they change with the data."""
    if (op := value.op) is None:
        return ()
    if (rule := rule_for(op)) and rule.selects is not None and not op.has(StaysOnDevice):
        return op.operands[:1] if value in op.results[rule.selects] else ()
    return folding_inputs(op) or ()


def _chosen_results(op: Op) -> Iterator[Value]:
    """The results whose values depend on the branch. Gradients pass on shapes, which are the same in each that has one."""
    for result, *yields in zip(
        op.results, *(block.terminator.operands for block in ControlFlow.cast(op).blocks), strict=False
    ):
        sources = list(map(forwarded_from, yields))
        are_shapes = all(source.op and source.op.has(Measures) for source in sources)
        if not are_shapes and not any(map(is_placeholder, sources)):
            yield result
