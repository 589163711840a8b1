"""StableHLO that is not a device program: a whole module as the entry, and single ops among tf ops."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Hashable, Sequence
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from workbench.dialects.stablehlo import TOKEN
from workbench.ir import Block, Builder, Function, Integer, Module, Op, Type, rename_references, restore, type_of
from workbench.ops.context import Context
from workbench.ops.control_flow import Case, If
from workbench.passes.legalization.precision import callers_precision
from workbench.passes.legalization.workbench_legalize_host_transfers import (
    FRONTEND_ATTRIBUTES,
    NUMBER,
    RECEIVE_KEY,
    SEND_KEY,
)
from workbench.protos import decode_sharding
from workbench.runtime.blocks import call
from workbench.runtime.channels import exchange_with_host
from workbench.runtime.control_flow import loop, take_branch
from workbench.runtime.distributed import devices_for
from workbench.runtime.divergence import COLLECTIVES, replica_groups
from workbench.runtime.launches import launch
from workbench.runtime.loading import HLO_DIALECTS, LoadedProgram
from workbench.runtime.replicas import Replicas, whole_groups
from workbench.runtime.rules import Values, rule
from workbench.runtime.scopes import Scope, Settings
from workbench.runtime.tiles import Tiling

_CONTROL_FLOW: dict[str, Callable[[Op, Values, Scope], Awaitable[Values]]] = {
    "stablehlo.if": partial(take_branch, If()),
    "stablehlo.case": partial(take_branch, Case()),
    "stablehlo.while": loop,
}
_REPLICATED = (*COLLECTIVES, "stablehlo.replica_id")


async def run_whole(function: Function, arguments: Values, scope: Scope) -> Values:
    """The results of a function that is all StableHLO. Every replica gets `arguments`, and the first one answers."""
    settings = scope.run.settings
    program = settings.prepared(_whole_program, (function, tuple(map(type_of, arguments)), callers_precision()))
    main, cores = program.module.entry("main"), program.cores
    tiles = [
        _tiling(notes, cores).split(value, cores)
        for notes, value in zip(main.argument_attributes, arguments, strict=True)
    ]
    shards = [[own[core] for own in tiles] for core in range(cores)] * program.replicas
    results = await launch(program, shards, [function] * len(shards), {}, scope.run)
    if cores == 1:
        return results[0]
    described = enumerate(zip(main.result_attributes, main.signature.results, strict=True))
    return [
        _tiling(notes, cores).join([own[index] for own in results[:cores]], type_.static_shape)
        for index, (notes, type_) in described
    ]


async def run_op_by_op(function: Function, arguments: Values, scope: Scope) -> Values:
    """As `run_whole`, but XLA sees one op at a time, and so cannot rewrite one with another."""
    count = Module.around(function).get("mhlo.num_replicas", 1)
    if not all(type_.is_static for type_ in function.signature.inputs):
        subject = (function, tuple(map(type_of, arguments)), callers_precision())
        function = scope.run.settings.prepared(_whole_program, subject).module.entry("main")
    replicas = Replicas(count) if count > 1 else None
    jobs = (call(function, arguments, Scope(scope.run, {}, replicas, number)) for number in range(count))
    return (await scope.run.scheduler.gather(jobs))[0]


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
    if op.get("call_target_name") == "Sharding":
        return operands
    if op.name == "stablehlo.custom_call" and NUMBER in (notes := op.get(FRONTEND_ATTRIBUTES, {})):
        token, _, *sent = operands
        message = await exchange_with_host(op, (notes.get(SEND_KEY), notes.get(RECEIVE_KEY)), sent, scope)
        return [token, *(value for value in message if value.size)]
    settings = scope.run.settings
    if op.name in _CONTROL_FLOW and (
        settings.op_by_op
        or TOKEN in op.result_types
        or any(own.dialect not in HLO_DIALECTS or own.name in _REPLICATED for own in op.walk())
    ):
        return await _CONTROL_FLOW[op.name](op, operands, scope)
    start = perf_counter()
    values = [*operands, *(scope.frame[value] for value in op.captured_values())]
    replicas = scope.replicas if op.name in COLLECTIVES else None
    program = settings.prepared(
        _single_op_program, (op, tuple(map(type_of, values)), replicas.count if replicas else 1)
    )
    if replicas is None:
        results = scope.compute(op, values, partial(_run_alone, program, scope.run.context, (op.id, *scope.calls)))
    else:
        in_groups = partial(whole_groups, replica_groups(op, replicas.count), program.run)
        results = await replicas.rendezvous(scope.run.scheduler, op, scope.replica, values, program.run, in_groups)
    scope.record(op, start)
    return [np.asarray(result) for result in results]


def _run_alone(program: LoadedProgram, context: Context, owner: Hashable, operands: Values) -> Values:
    state = program.instrumented.state(context, owner)
    results = program.instrumented.settle(context, owner, state, program.run([[*operands, *state]]))[0]
    return [np.asarray(result) for result in results]


def _whole_program(subject: tuple[Function, Sequence[Type], str], settings: Settings) -> LoadedProgram:
    from workbench.xla import jaxlib

    function, types, _ = subject
    module = restore(Module.around(function).snapshot())
    main = module.entry(function.symbol)
    if main.symbol != "main":
        if other := module.lookup("main"):
            other["sym_name"] = main.symbol
        rename_references(module, {"main": main.symbol, main.symbol: "main"})
        main["sym_name"] = "main"
    if main.signature.inputs != tuple(types):
        for argument, type_ in zip(main.arguments, types, strict=True):
            argument.type = type_
        main.update_signature()
        module = jaxlib.with_static_shapes(module)
    # Without a sharding on each argument and result there is no telling what each core takes, so one core does it all.
    is_sharded = all("mhlo.sharding" in notes for notes in (*main.argument_attributes, *main.result_attributes))
    cores = module.get("mhlo.num_partitions", 1) if is_sharded else 1
    module["mhlo.num_partitions"] = Integer(cores)
    program = LoadedProgram(module, devices_for(module.get("mhlo.num_replicas", 1) * cores, settings.device), cores)
    if program.transfers:
        raise program.transfers[0].op.error("exchanges values with a host module; run that module instead")
    return program


def _single_op_program(subject: tuple[Op, Sequence[Type], int], settings: Settings) -> LoadedProgram:
    op, types, replicas = subject
    body = Block(types)
    inputs = [*op.operands, *op.captured_values()]
    copy = body.append(op.clone(dict(zip(inputs, body.arguments, strict=True))))
    copy.discard("mhlo.sharding")
    Builder.at_end(body, op).op("func.return", copy.results)
    module = Module.empty()
    module.add(Function.from_body("main", body, origin=op, visibility=None))
    return LoadedProgram(module, devices_for(replicas, "cpu"))


def _tiling(notes: Any, cores: int) -> Tiling:
    sharding = decode_sharding(notes["mhlo.sharding"]) if cores > 1 else None
    return Tiling() if sharding is None else Tiling.of(sharding)
