"""From a module of the `hlo` dialect to StableHLO that computes what its instructions say."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Mapping
from functools import partial

from workbench.dialects import hlo
from workbench.ir import UNIT, Builder, Dense, Module, NameLocation, Op, WorkbenchError, collector_paused, parse_module
from workbench.ir.locations import walk_location
from workbench.protos import HloProto
from workbench.xla import child
from workbench.xla.hlo.logical import OP_ID, logical_text
from workbench.xla.hlo.partitions import replicate_what_is_unsharded

DISABLED_PASSES = "workbench.disabled_xla_passes"
"""A module's attribute: the passes that XLA must leave out when it compiles the module, with commas between."""
QUICK_CODE = "workbench.quick_code"
"""A module's attribute: LLVM need not optimize its kernels. With one for each instruction, that takes longest."""
ISOLATED = "workbench.isolated"
"""A module's attribute: XLA may abort on the module, so it is compiled and run in a child process."""

REWRITING_PASSES = (
    *("algsimp", "constant_folding", "cse", "reshape-mover", "convert-mover", "transpose-folding"),
    *("simplify-fp-conversions", "simplify-sorts", "simplify-conditional", "simplify-while-loops"),
    *("batch-dot-simplification", "gemv-rewriter", "dot-library-rewriter"),
)
"""Those that XLA can do without. It cannot do without all: many expand instructions that it has no code for."""

_BIG_CONSTANT = "workbench.constant:"
"""Begins the target of a call that holds a big constant's place while XLA converts the HLO."""


def as_written(module: Module, entry: str | None = None, *, observable: bool = False) -> Module:
    """Return `to_stablehlo(module)`, marked so that XLA does not optimize it and each instruction runs by itself."""
    converted = to_stablehlo(module, entry, observable=observable)
    converted.update({DISABLED_PASSES: ",".join([*REWRITING_PASSES, "fusion"]), QUICK_CODE: UNIT})
    return converted


def as_exported(module: Module, outline: HloProto, big_constants: Mapping[str, Dense]) -> Module:
    """As `as_written`, for our own export, from the `outline` that `module` was read from.

    Every check runs it, so for speed it stays in this process and is fused.
    """
    op_ids = {hlo.instruction_name(op): op.id for op in module.walk()}
    named = copy.deepcopy(outline.hlo_module)
    for instruction in (instruction for computation in named.computations for instruction in computation.instructions):
        instruction.ClearField("metadata")
        instruction.metadata.op_name = f"op{op_ids.get(instruction.name, module.id)}"
        if instruction.name in big_constants:
            instruction.opcode, instruction.custom_call_target = "custom-call", f"{_BIG_CONSTANT}{instruction.name}"
    converted = _linked(partial(_converted, named.SerializeToString()), module)
    for call in converted.walk("stablehlo.custom_call") if big_constants else ():
        if (target := call["call_target_name"]).startswith(_BIG_CONSTANT):
            _replace_by_constant(call, big_constants[target.removeprefix(_BIG_CONSTANT)])
    converted[DISABLED_PASSES] = ",".join(REWRITING_PASSES)
    return converted


def _replace_by_constant(call: Op, value: Dense) -> None:
    attributes = call.attributes.only(["mhlo.sharding"]).updated({"value": value})
    constant = Builder.before(call).op("stablehlo.constant", [], call.result_types, attributes)
    call.replace_with(constant)
    constant.id, constant.origins = call.id, call.origins


def to_stablehlo(module: Module, entry: str | None = None, *, observable: bool = False) -> Module:
    """Return the function `entry` as the `main` of a StableHLO module, with its tuples flattened.

    The op that gives an instruction's value has that instruction's id and location.
    """
    if hlo.PARTITIONED in module:
        advice = "load the HLO from before optimizations, or the whole dump directory"
        raise WorkbenchError(f"this HLO is one core's part, and does not say how its results fit together; {advice}")
    with collector_paused():
        text = logical_text(module, entry, observable=observable)
    converted = _linked(partial(child.call, _converted, text), module)
    if converted.get("mhlo.num_partitions", 1) > 1:
        replicate_what_is_unsharded(converted)
    converted[ISOLATED] = UNIT
    return converted


def _linked(convert: Callable[[], str], module: Module) -> Module:
    """Return the module whose text `convert` gives, in which locations name the ops of `module` as `OP_ID` says."""
    instructions = {op.id: op for op in module.walk()}
    try:
        converted = parse_module(convert(), "<hlo>", verified=False)
    except WorkbenchError as error:
        raise _located(error.message, module, instructions) from None
    last: dict[int, Op] = {}
    for op in converted.walk():
        labels = (part.label for part in walk_location(op.location) if isinstance(part, NameLocation))
        name = next(filter(None, map(OP_ID.fullmatch, labels)), None)
        instruction = instructions.get(int(name[1]), module) if name else module
        op.location, op.origins = instruction.location, (instruction.id,)
        if name and not name[2] and op.results and instruction is not module:
            last[instruction.id] = op
    for op_id, op in last.items():
        op.id = op_id
    converted.location, converted.provenance, converted.sample = module.location, module.provenance, module.sample
    converted.update(module.attributes.only(hlo.COUNTS.values()))
    return converted


def _converted(text_or_proto: str | bytes) -> str:
    from workbench.xla import jaxlib

    serialized = jaxlib.hlo_from_text(text_or_proto) if isinstance(text_or_proto, str) else text_or_proto
    return jaxlib.hlo_to_generic_text(serialized)


def _located(message: str, module: Module, instructions: dict[int, Op]) -> WorkbenchError:
    """Return an error at the first instruction that XLA's message names, with the names that the user knows."""
    named = [instructions[op_id] for name in OP_ID.finditer(message) if (op_id := int(name[1])) in instructions]

    def known_name(name: re.Match[str]) -> str:
        op = instructions.get(int(name[1]))
        return (op and hlo.instruction_name(op)) or name[0]

    culprit = named[0] if named else module
    return WorkbenchError(OP_ID.sub(known_name, message), culprit.location, culprit.id)
