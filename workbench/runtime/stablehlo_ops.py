"""StableHLO that is not a device program: a whole module as the entry, and single ops among tf ops."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from workbench.dialects.stablehlo import TOKEN
from workbench.ir import (
    Block,
    Builder,
    Dictionary,
    Function,
    Integer,
    Module,
    Op,
    TupleType,
    Type,
    reachable_functions,
    referenced_functions,
    restore,
    type_of,
)
from workbench.ops.context import Context
from workbench.ops.control_flow import Case, If
from workbench.passes.legalization.precision import callers_precision
from workbench.passes.legalization.workbench_legalize_host_transfers import (
    CORES,
    FRONTEND_ATTRIBUTES,
    NUMBER,
    RECEIVE_KEY,
    SEND_KEY,
)
from workbench.runtime.blocks import call
from workbench.runtime.channels import exchange_with_host
from workbench.runtime.control_flow import loop, take_branch
from workbench.runtime.distributed import devices_for
from workbench.runtime.divergence import COLLECTIVES, replica_groups
from workbench.runtime.launches import launch
from workbench.runtime.loading import HLO_DIALECTS, LoadedProgram
from workbench.runtime.manual_sharding import convert_sharding
from workbench.runtime.replicas import Replicas, whole_groups
from workbench.runtime.rules import PerCore, Values, rule
from workbench.runtime.scopes import Scope, Settings
from workbench.runtime.support import require_support
from workbench.runtime.tiles import Tiling
from workbench.xla import shardy
from workbench.xla.branches import has_branches, merge_blocks
from workbench.xla.hlo.partitions import replicate_what_is_unsharded
from workbench.xla.signatures import flatten_tuples, has_tuples, leaf_types, refine_shapes, rename_to_main

_CONTROL_FLOW: dict[str, Callable[[Op, Values, Scope], Awaitable[Values]]] = {
    "stablehlo.if": partial(take_branch, If()),
    "stablehlo.case": partial(take_branch, Case()),
    "stablehlo.while": loop,
}
_REPLICATED = (*COLLECTIVES, "stablehlo.replica_id")


@dataclass(frozen=True)
class Tuple:
    """The value of a tuple type."""

    members: tuple[Any, ...]


async def run_whole(function: Function, arguments: Values, scope: Scope) -> Values:
    """The results of a function that is all StableHLO. Every replica gets `arguments`, and the first one answers."""
    settings = scope.run.settings
    program = settings.prepared(_whole_program, (function, tuple(map(type_of, arguments)), callers_precision()))
    return await _run_on_whole_arrays(program, arguments, function, scope)


async def run_op_by_op(function: Function, arguments: Values, scope: Scope) -> Values:
    """As `run_whole`, but XLA sees one op at a time, and so cannot rewrite one with another."""
    count = Module.around(function).get("mhlo.num_replicas", 1)
    plain = scope.run.settings.prepared(_evaluable, (function, tuple(map(_type, arguments, _leaf_types(function)))))
    replicas = Replicas(count) if count > 1 else None
    jobs = (call(plain, arguments, Scope(scope.run, {}, replicas, number)) for number in range(count))
    return (await scope.run.scheduler.gather(jobs))[0]


async def _run_on_whole_arrays(program: LoadedProgram, arguments: Values, op: Op, scope: Scope) -> Values:
    main, cores = program.module.entry("main"), program.cores
    tiles = [
        _tiling(main, notes, cores).split(value, cores)
        for notes, value in zip(main.argument_attributes, arguments, strict=True)
    ]
    shards = [[own[core] for own in tiles] for core in range(cores)] * program.replicas
    results = await launch(program, shards, [op] * len(shards), {}, scope.run)
    if cores == 1:
        return results[0]
    described = enumerate(zip(main.result_attributes, main.signature.results, strict=True))
    return [
        _tiling(main, notes, cores).join([own[index] for own in results[:cores]], type_.static_shape)
        for index, (notes, type_) in described
    ]


@rule("stablehlo.tuple", "mhlo.tuple", "xla_hlo.tuple")
def make_tuple(op: Op, operands: Values, scope: Scope) -> Values:
    return [Tuple(tuple(operands))]


@rule("stablehlo.get_tuple_element", "mhlo.get_tuple_element", "xla_hlo.get_tuple_element")
def tuple_element(op: Op, operands: Values, scope: Scope) -> Values:
    return [operands[0].members[op["index"]]]


@rule("sdy.sharding_constraint", "sdy.reshard", "sdy.sharding_group", "sdy.propagation_barrier")
def sharding_hint(op: Op, operands: Values, scope: Scope) -> Values:
    return operands[: len(op.results)]


@rule("stablehlo.constant")
def constant(op: Op, operands: Values, scope: Scope) -> Values:
    return [op["value"].array]


@rule("stablehlo.create_token")
def create_token(op: Op, operands: Values, scope: Scope) -> Values:
    """Ops are evaluated in order anyway."""
    return [None]


@rule("stablehlo.replica_id")
def replica_id(op: Op, operands: Values, scope: Scope) -> Values:
    return [np.array(scope.replica, np.uint32)]


@rule(*HLO_DIALECTS)
async def single_op(op: Op, operands: Values, scope: Scope) -> Values:
    """XLA compiles the op by itself; control flow around tf ops, calls, transfers or collectives is followed here."""
    match op.get("call_target_name"):
        case "Sharding":
            return operands
        case "SPMDFullToShardShape" | "SPMDShardToFullShape":
            return [convert_sharding(op, operands[0], scope)]
    if op.name == "stablehlo.custom_call" and NUMBER in (notes := op.get(FRONTEND_ATTRIBUTES, {})):
        token, _, *sent = operands
        keys = notes.get(SEND_KEY), notes.get(RECEIVE_KEY)
        message = await exchange_with_host(op, keys, sent, scope, int(notes.get(CORES, 0)))
        return [token, *(value for value in message if value.size)]
    settings = scope.run.settings
    if op.name in _CONTROL_FLOW and (
        scope.run.monitor is not None
        or TOKEN in op.result_types
        or any(own.dialect not in HLO_DIALECTS or own.name in _REPLICATED for own in op.walk())
    ):
        return await _CONTROL_FLOW[op.name](op, operands, scope)
    if split := next((value for value in operands if isinstance(value, PerCore)), None):
        by_core = zip(*(own if isinstance(own, PerCore) else [own] * len(split) for own in operands), strict=True)
        return list(map(PerCore, zip(*[await single_op(op, own, scope) for own in by_core], strict=True)))
    start = perf_counter()
    values = [*operands, *(scope.frame[value] for value in op.captured_values())]
    types = tuple(map(_type, values, (value.type for value in (*op.operands, *op.captured_values()))))
    replicas, values = scope.replicas if op.name in COLLECTIVES else None, list(_leaves(values))
    program = settings.prepared(_single_op_program, (op, types, replicas.count if replicas else 1))
    if program.cores > 1:
        return _packed(op.result_types, iter(await _run_on_whole_arrays(program, values, op, scope)))
    if replicas is None:
        results = scope.compute(op, values, partial(_run_alone, program, scope.run.context, (op.id, *scope.calls)))
    else:
        in_groups = partial(whole_groups, replica_groups(op, replicas.count), program.run)
        results = await replicas.rendezvous(scope.run.scheduler, op, scope.replica, values, program.run, in_groups)
    scope.record(op, start)
    return _packed(op.result_types, iter(results))


def _type(value: Any, declared: Type) -> Type:
    return declared if isinstance(value, Tuple) or declared.dtype is None else type_of(value)


def _leaf_types(function: Function) -> list[Type]:
    return [leaf for type_ in function.signature.inputs for leaf in leaf_types(type_)]


def _leaves(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        yield from _leaves(value.members) if isinstance(value, Tuple) else [value]


def _packed(types: Iterable[Type], leaves: Iterator[Any]) -> Values:
    return [
        Tuple(tuple(_packed(type_.members, leaves))) if isinstance(type_, TupleType) else np.asarray(next(leaves))
        for type_ in types
    ]


def _plain_entry(function: Function, types: Sequence[Type]) -> Function:
    """Return the `main` of a copy of the module: `function`, of one block, without tuples, and for these types."""
    module = restore(Module.around(function).snapshot())
    merge_blocks(module)
    rename_to_main(main := module.entry(function.symbol))
    if has_tuples(main):
        flatten_tuples(main)
    refine_shapes(main, [type_.static_shape for type_ in types])
    return module.entry("main")


def _evaluable(subject: tuple[Function, Sequence[Type]], settings: Settings) -> Function:
    function, types = subject
    if has_branches(module := Module.around(function)) or has_tuples(function) or function.signature.inputs != types:
        names = {op.id: op.name for op in module.walk()}
        function = _plain_entry(function, types)
        for op in Module.around(function).walk():  # An observer knows the ops by their ids before refinement.
            if op.id not in names and op.origins and names.get(op.origins[0]) == op.name:
                op.id = op.origins[0]
    require_support(function, settings.trust_edges, settings.tensorflow)
    return function


def _run_alone(program: LoadedProgram, context: Context, owner: Hashable, operands: Values) -> Values:
    state = program.instrumented.state(context, owner)
    results = program.instrumented.settle(context, owner, state, program.run([[*operands, *state]]))[0]
    return [np.asarray(result) for result in results]


def _whole_program(subject: tuple[Function, Sequence[Type], str], settings: Settings) -> LoadedProgram:
    function, types, _ = subject
    module = Module.around(_plain_entry(function, types))
    program = _load(module, module.get("mhlo.num_replicas", 1), shardy.partition_count(module), settings.device)
    if program.transfers:
        raise program.transfers[0].op.error("exchanges values with a host module; run that module instead")
    return program


def _single_op_program(subject: tuple[Op, Sequence[Type], int], settings: Settings) -> LoadedProgram:
    op, types, replicas = subject
    body = Block(types)
    inputs = [*op.operands, *op.captured_values()]
    copy = body.append(op.clone(dict(zip(inputs, body.arguments, strict=True))))
    copy.discard(shardy.XLA_SHARDING, shardy.SHARDING)
    Builder.at_end(body, op).op("func.return", copy.results)
    module = Module.empty()
    called = [function for own in (op, *op.walk()) for function in referenced_functions(own)]
    module.body.extend(function.clone() for function in dict.fromkeys([*called, *reachable_functions(called)]))
    rename_to_main(main := module.add(Function.from_body("main", body, origin=op, visibility=None)))
    if has_tuples(main):
        flatten_tuples(main)
    if any(own.dialect == "sdy" or shardy.SHARDING in own for own in module.walk()):
        module.body.extend(mesh.clone() for mesh in Module.around(op).walk("sdy.mesh"))
    return _load(module, replicas, shardy.partition_count(module), "cpu")


def _load(module: Module, replicas: int, cores: int, device: str | None) -> LoadedProgram:
    """Load a module that is ours to edit. It gets a sharding for each argument and result, which `_tiling` reads."""
    if cores > 1:
        module["mhlo.num_partitions"] = Integer(cores)
        if shardy.has_meshes(module):
            _settle_shardings(module.entry("main"), cores)
        else:
            replicate_what_is_unsharded(module)
    return LoadedProgram(module, devices_for(replicas * cores, device), cores)


def _settle_shardings(main: Function, cores: int) -> None:
    def is_even(type_: Type, notes: Dictionary) -> bool:
        tiling, shape = _tiling(main, notes, cores), type_.static_shape or ()
        return tiling.whole_shape(tiling.tile_shape(shape)) == shape

    # Shardy would choose another sharding in place of one whose tiles are uneven.
    def even(types: Sequence[Type], described: Sequence[Dictionary]) -> list[Dictionary]:
        pairs = zip(types, described, strict=True)
        return [notes if is_even(type_, notes) else notes.without(shardy.SHARDING) for type_, notes in pairs]

    main.argument_attributes = even(main.signature.inputs, main.argument_attributes)
    main.result_attributes = even(main.signature.results, main.result_attributes)
    shardy.close_signature(main, cores)


def _tiling(main: Function, notes: Dictionary, cores: int) -> Tiling:
    if cores == 1:
        return Tiling()
    from workbench.xla.export.shardings import sharding_of

    sharding = sharding_of(main, notes)
    return Tiling() if sharding is None else Tiling.of(sharding)
