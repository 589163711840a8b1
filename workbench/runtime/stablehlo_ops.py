"""StableHLO that is not a device program: a whole module as the entry, and single ops among tf ops."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from workbench.dialects import hlo
from workbench.dialects.stablehlo import TOKEN
from workbench.ir import Function, Module, Op, TupleType, Type, type_of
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
from workbench.runtime.control_flow import branch, loop
from workbench.runtime.divergence import COLLECTIVES, replica_groups
from workbench.runtime.launches import launch
from workbench.runtime.loading import HLO_DIALECTS, LoadedProgram
from workbench.runtime.manual_sharding import convert_sharding
from workbench.runtime.replicas import Replicas, whole_groups
from workbench.runtime.rules import PerCore, Values, rule
from workbench.runtime.scopes import Scope
from workbench.runtime.stablehlo_programs import evaluable_entry, single_op_program, tiling_in, whole_program

_CONTROL_FLOW: dict[str, Callable[[Op, Values, Scope], Awaitable[Values]]] = {
    "stablehlo.if": partial(branch, kind=If()),
    "stablehlo.case": partial(branch, kind=Case()),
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
    program = settings.prepared(whole_program, (function, tuple(map(type_of, arguments)), callers_precision()))
    return await _run_on_whole_arrays(program, arguments, function, scope)


async def run_op_by_op(function: Function, arguments: Values, scope: Scope) -> Values:
    """As `run_whole`, but XLA sees one op at a time, and so cannot rewrite one with another."""
    count = Module.around(function).get("mhlo.num_replicas", 1)
    plain = scope.run.settings.prepared(
        evaluable_entry, (function, tuple(map(_type, arguments, _leaf_types(function))))
    )
    replicas = Replicas(count) if count > 1 else None
    jobs = (call(plain, arguments, Scope(scope.run, {}, replicas, number)) for number in range(count))
    return (await scope.run.scheduler.gather(jobs))[0]


async def _run_on_whole_arrays(program: LoadedProgram, arguments: Values, op: Op, scope: Scope) -> Values:
    main, cores = program.module.entry("main"), program.cores
    tiles = [
        tiling_in(main, notes, cores).split(value, cores)
        for notes, value in zip(main.argument_attributes, arguments, strict=True)
    ]
    shards = [[own[core] for own in tiles] for core in range(cores)] * program.replicas
    results = await launch(program, shards, [op] * len(shards), {}, scope.run)
    if cores == 1:
        return results[0]
    described = enumerate(zip(main.result_attributes, main.signature.results, strict=True))
    return [
        tiling_in(main, notes, cores).join([own[index] for own in results[:cores]], type_.static_shape)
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
    types = tuple(map(_type, values, (value.type for value in op.inputs)))
    replicas, values = scope.replicas if op.name in COLLECTIVES else None, list(_leaves(values))
    program = settings.prepared(single_op_program, (op, types, replicas.count if replicas else 1))
    if program.cores > 1:
        return _packed(op.result_types, iter(await _run_on_whole_arrays(program, values, op, scope)))
    if replicas is None:
        results = scope.compute(op, values, partial(_run_alone, program, scope.run.context, (op.id, *scope.calls)))
    else:
        in_groups = partial(whole_groups, replica_groups(op, replicas.count), program.run)
        results = await replicas.rendezvous(scope.run.scheduler, op, scope.replica, values, in_groups)
    scope.record(op, start)
    return _packed(op.result_types, iter(results))


def _type(value: Any, declared: Type) -> Type:
    return declared if isinstance(value, Tuple) or declared.dtype is None else type_of(value)


def _leaf_types(function: Function) -> list[Type]:
    return [leaf for type_ in function.signature.inputs for leaf in hlo.leaves(type_)]


def _leaves(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        yield from _leaves(value.members) if isinstance(value, Tuple) else [value]


def _packed(types: Iterable[Type], leaves: Iterator[Any]) -> Values:
    return [
        Tuple(tuple(_packed(type_.members, leaves))) if isinstance(type_, TupleType) else np.asarray(next(leaves))
        for type_ in types
    ]


def _run_alone(program: LoadedProgram, context: Context, owner: Hashable, operands: Values) -> Values:
    state = program.instrumented.state(context, owner)
    results = program.instrumented.settle(context, owner, state, program.run([[*operands, *state]]))[0]
    return [np.asarray(result) for result in results]
