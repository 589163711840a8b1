"""Exporting a whole module: what must hold first, its functions, and the entry's contract with its caller."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

import numpy as np

from workbench.dialects.hlo import is_hlo
from workbench.ir import (
    Dense,
    Function,
    Module,
    Op,
    TupleType,
    collector_paused,
    reachable_functions,
    referenced_functions,
    restore,
)
from workbench.ir.embedding import big_constants
from workbench.protos import HloProto, OpSharding
from workbench.xla.export.emitter import RULES, Emitter, Instruction, ModuleWriter, identifier
from workbench.xla.export.shardings import frontend_attributes, sharding_of, tuple_sharding
from workbench.xla.hlo.running import to_stablehlo
from workbench.xla.hlo.shapes import fill_literal, why_no_shape
from workbench.xla.modernize import modernized

_TERMINATORS = ("func.return", "stablehlo.return", "sdy.return")
_TAKE_SIZES_AS_OPERANDS = tuple(
    f"stablehlo.{name}" for name in ("dynamic_conv", "dynamic_gather", "dynamic_pad", "real_dynamic_slice")
)


@dataclass(frozen=True)
class Export:
    outline: HloProto
    """The program, without the literals of its big constants."""
    big_constants: dict[str, Dense]
    """Their values, by the names of their instructions."""
    op_ids: dict[str, int]
    """For the name of each instruction, the id of the op that it came from."""

    @cached_property
    def proto(self) -> HloProto:
        """The whole program."""
        if not self.big_constants:
            return self.outline
        proto = copy.deepcopy(self.outline)
        for computation in proto.hlo_module.computations:
            for instruction in computation.instructions:
                if instruction.name in self.big_constants:
                    fill_literal(instruction.literal, self.big_constants[instruction.name].array)
        return proto


def to_hlo(module: Module) -> HloProto:
    """The HLO of a StableHLO module, whose entry is `main`. CHLO, MHLO and `xla_hlo` ops may be mixed in."""
    return export_hlo(module).proto


def export_hlo(module: Module) -> Export:
    """As `to_hlo`, with the link from each instruction to its op."""
    if is_hlo(module):
        module = to_stablehlo(module)
    if not ((main := module.lookup("main")) and not main.is_declaration):
        raise module.error("needs a function @main with a body, to be the entry of its HLO")
    with collector_paused():
        source_ids = {op.id: op.id for op in (module, *module.walk())}
        for step in modernized, _verified, _specialized:
            module = _followed(step, module, source_ids)
        for op in _exported_ops(module):
            _require_shapes(op)
        writer = ModuleWriter(source_ids)
        for function in _callees_first(module.entry("main")):
            writer.functions[function] = _export_function(writer, function)
    _describe_module(writer, module)
    return Export(HloProto(hlo_module=writer.proto), writer.big_constants, writer.op_ids)


def _followed(step: Callable[[Module], Module], module: Module, source_ids: dict[int, int]) -> Module:
    if (changed := step(module)) is not module:
        source_ids |= {op.id: source_ids[op.origins[0]] for op in changed.walk() if op.id not in source_ids}
    return changed


def _exported_ops(module: Module) -> Iterator[Op]:
    for function in module.functions:
        yield function
        yield from function.walk()


def _verified(module: Module) -> Module:
    """The rules count on StableHLO's own constraints, which jaxlib checks."""
    from workbench.xla import jaxlib

    for op in _exported_ops(module):
        if any(len(region.blocks) > 1 for region in op.regions):
            raise op.error("cannot be lowered to HLO: it has several blocks, and HLO has no branches")
        if not (isinstance(op, Function) or op.name in RULES or op.name in (*_TERMINATORS, *_TAKE_SIZES_AS_OPERANDS)):
            advice = "; legalize the module to StableHLO first" if op.dialect.startswith("tf") else ""
            raise op.error(f"cannot be lowered to HLO{advice}")
    jaxlib.verify(_with_zeros_for_big_constants(module))
    return module


def _with_zeros_for_big_constants(module: Module) -> Module:
    """Return `module` with zeros in its big constants, for a verifier, which does not look at their elements."""
    if not any(big_constants(module)):
        return module
    emptied = restore(module.snapshot())
    for op, name, value in list(big_constants(emptied)):
        if op.name.endswith(".constant"):
            op[name] = Dense(np.zeros((), value.type.dtype), value.type)
    return emptied


def _specialized(module: Module) -> Module:
    """A module that was written for any shapes may still have only static ones, once its constants are folded."""
    from workbench.xla import jaxlib

    def is_polymorphic(op: Op) -> bool:
        target = op.get("call_target_name", "")
        if op.name in _TAKE_SIZES_AS_OPERANDS or target == "shape_assertion" or target.startswith("stablehlo.dynamic_"):
            return True
        return any("static shapes" in (why_no_shape(type_) or "") for type_ in op.result_types)

    if not any(map(is_polymorphic, _exported_ops(module))):
        return module
    _require_shapes(module.entry("main"))
    return jaxlib.with_static_shapes(module)


def _require_shapes(op: Op) -> None:
    if op.name in _TAKE_SIZES_AS_OPERANDS:
        raise op.error("cannot be lowered to HLO: the operands that give its sizes are not constants")
    arguments = [argument.type for region in op.regions for argument in region.block.arguments]
    if problem := next(filter(None, map(why_no_shape, (*op.result_types, *arguments))), None):
        raise op.error(f"cannot be lowered to HLO: {problem}")


def _callees_first(main: Function) -> list[Function]:
    callees: dict[Function, list[Function]] = {}
    for function in (main, *reachable_functions([main])):
        if function.is_declaration:
            raise function.error(f"cannot be lowered to HLO: @{function.symbol} has no body")
        callees[function] = [called for op in function.walk() for called in referenced_functions(op)]
    try:
        return list(TopologicalSorter(callees).static_order())
    except CycleError as cycle:
        chain = " -> ".join(f"@{function.symbol}" for function in reversed(cycle.args[1]))
        raise cycle.args[1][0].error(f"cannot be lowered to HLO, which has no recursion: {chain}") from None


def _export_function(writer: ModuleWriter, function: Function) -> int:
    emit = Emitter(writer, function.symbol, function)
    parameters = [emit.parameter(argument.type) for argument in function.arguments]
    for (proto, type_), notes in zip(parameters, function.argument_attributes, strict=True):
        if sharding := sharding_of(function, notes):
            proto.sharding.CopyFrom(sharding)
        if attributes := frontend_attributes(notes):
            proto.frontend_attributes.map.update(attributes)
        if notes.get("mhlo.is_same_data_across_replicas") and not isinstance(type_, TupleType):
            proto.parameter_replication.replicated_at_leaf_buffers.append(True)
    results = emit.inline(function.body, parameters)
    emit.op = function.body.terminator
    return emit.finish(_root(emit, results, [sharding_of(function, notes) for notes in function.result_attributes]))


def _root(emit: Emitter, results: list[Instruction], shardings: list[OpSharding | None]) -> Instruction:
    if not any(shardings):
        return emit.pack(results)
    # A result may have another sharding than the instruction that computes it.
    root = emit.pack(
        [
            emit("copy", result.type, [result], sharding=sharding) if sharding else result
            for result, sharding in zip(results, shardings, strict=True)
        ]
    )
    if len(results) > 1:
        root.proto.sharding.CopyFrom(tuple_sharding(sharding or OpSharding(type="UNKNOWN") for sharding in shardings))
    return root


def _describe_module(writer: ModuleWriter, module: Module) -> None:
    proto, main = writer.proto, module.entry("main")
    entry = proto.computations[-1]
    proto.name, proto.id = identifier(module.get("sym_name") or "main"), entry.id
    proto.entry_computation_name, proto.entry_computation_id = entry.name, entry.id
    proto.host_program_shape.CopyFrom(entry.program_shape)
    if attributes := frontend_attributes(module.attributes):
        proto.frontend_attributes.map.update(attributes)
    results = main.signature.results
    for number, notes in enumerate(main.argument_attributes):
        if (output := notes.get("tf.aliasing_output")) is not None:
            if output not in range(len(results)):
                raise main.error(f"aliases argument {number} to result {output}, but has {len(results)} results")
            index = [output] if len(results) > 1 else []
            proto.input_output_alias.entries.add(output_shape_index=index, parameter_number=number, kind="MAY_ALIAS")
        elif notes.get("jax.buffer_donor"):
            proto.buffer_donor.entries.add(parameter_number=number)
