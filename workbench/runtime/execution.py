"""One execution of a device program: from the operands of its execute ops to their results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from workbench.dialects.tf import is_resource, resource_of
from workbench.dialects.tf.types import quantized_as
from workbench.ir import Module, Op, TensorType, Type, element_type, type_of
from workbench.ops.handles import Variable
from workbench.runtime.blocks import call
from workbench.runtime.channels import Endpoint
from workbench.runtime.compile_ops import CompileResult
from workbench.runtime.donation import Donation, Updates
from workbench.runtime.launches import Served, launch
from workbench.runtime.loading import LoadedProgram
from workbench.runtime.padding import at_true_sizes, unpadded
from workbench.runtime.programs import Specialization
from workbench.runtime.replicas import Replicas
from workbench.runtime.rules import Values
from workbench.runtime.scopes import Scope
from workbench.runtime.stablehlo_ops import single_op
from workbench.runtime.uneven_replicas import UnevenReplicas, collectives_by_key


class Arrival(NamedTuple):
    """An execute op that is ready to run."""

    op: Op
    scope: Scope
    compile_result: CompileResult
    core: int
    operands: Values
    endpoint: Endpoint
    updates: Updates


class Replica:
    """The arguments of one replica, as the program takes them."""

    def __init__(self, arrivals: Sequence[Arrival], number: int) -> None:
        self.arrivals, self.first, self.number = arrivals, arrivals[0], number
        self.compiler = compiler = self.first.compile_result.compiler
        self.shards = self._shards_by_core()
        types = self._whole_types()
        if compiler.paddings:
            self.shards = [unpadded(self.first.op, shards, compiler.paddings) for shards in self.shards]
            types = tuple(map(_type, self.shards[0])) if len(arrivals) == 1 else types
        self._types = types
        constants = [(index, np.asarray(_value(self.whole(index))).tobytes()) for index in compiler.value_arguments]
        self.specialization = Specialization(types, tuple(constants))

    def whole(self, index: int) -> Any:
        tiles = [shards[index] for shards in self.shards]
        return self.compiler.argument_tilings[index].join(tiles, self._types[index].static_shape)

    def device_arguments(self) -> Sequence[Values]:
        return [list(map(_value, shards)) for shards in self.shards] if self.compiler.needs_operands else self.shards

    def results(self, by_core: Sequence[Values], program: Module | None = None) -> list[Values]:
        """What each execute op returns. The compiled `program` may have more results: the new values of variables."""
        tilings = self.compiler.result_tilings
        if program is not None and len(by_core[0]) > len(tilings):
            by_core = [at_true_sizes(self.first.op, program.entry("main"), own, len(tilings)) for own in by_core]
        if program is not None and len(by_core[0]) > len(tilings):
            for handle, notes in zip(self.shards[0], program.entry("main").argument_attributes, strict=True):
                if isinstance(handle, Variable) and "tf.aliasing_output" in notes:
                    handle.value = by_core[0][notes["tf.aliasing_output"]]
        elif len(by_core[0]) != len(tilings):
            raise self.first.op.error(
                f"runs a program of {len(by_core[0])} results, whose metadata lists {len(tilings)}"
            )
        if len(by_core) == 1:
            return [by_core[0][: len(tilings)]]
        return [
            [value for value, tiling in zip(values, tilings, strict=False) if tiling.is_on(core)]
            for core, values in enumerate(by_core)
        ]

    def _shards_by_core(self) -> list[Values]:
        """An argument that only one core is given is shown to all, since XLA's cores all take the same arguments."""
        tilings, given = self.compiler.argument_tilings, []
        for core, arrival in enumerate(self.arrivals):
            own = (
                range(len(tilings)) if len(self.arrivals) == 1 else [i for i, t in enumerate(tilings) if t.is_on(core)]
            )
            if len(own) != len(arrival.operands):
                raise arrival.op.error(f"passes {len(arrival.operands)} arguments, but the program takes {len(own)}")
            if len(self.arrivals) == 1:
                return [arrival.operands]
            given.append(dict(zip(own, arrival.operands, strict=True)))
        anywhere = {index: value for operands in given for index, value in operands.items()}
        if len(anywhere) != len(tilings):
            raise self.first.op.error("runs a program that has an argument on a core that does not exist")
        return [[operands.get(index, anywhere[index]) for index in range(len(tilings))] for operands in given]

    def _whole_types(self) -> tuple[Type, ...]:
        compiled, types = self.first.compile_result.types, tuple(map(_type, self.shards[0]))
        if len(self.shards) == 1 and types == compiled:
            return types
        wholes, types = [], tuple(map(quantized_as, types, compiled))
        for index, (tiling, expected) in enumerate(zip(self.compiler.argument_tilings, compiled, strict=True)):
            whole, given = expected, {quantized_as(_type(shards[index]), expected) for shards in self.shards}
            # The compile op sees the shapes of replica 0, and not what a handle holds.
            if is_resource(expected) or (self.number and not tiling.counts):
                whole = types[index] if types[index].element is expected.element or is_resource(expected) else expected
            tile = TensorType(tiling.tile_shape(whole.static_shape or ()), whole.element)
            if wrong := given - {tile}:
                raise self.first.op.error(f"passes a {wrong.pop()} as argument {index}, which was compiled as a {tile}")
            wholes.append(whole)
        return tuple(wholes)


async def execute(arrivals: Mapping[int, Sequence[Arrival]]) -> dict[int, list[Values]]:
    """For each replica, from the execute op of each of its cores to that op's results."""
    replicas = [Replica(cores, number) for number, cores in arrivals.items()]
    first, compiler = replicas[0].first, replicas[0].compiler
    run, specializations = first.scope.run, dict.fromkeys(replica.specialization for replica in replicas)
    run.specializations.setdefault(compiler.program.op.id, {}).update(specializations)
    programs = {specialization: compiler.compiled(specialization) for specialization in specializations}
    for specialization in specializations:
        run.recompilations += compiler.note_launch(specialization)
    loaded = [program for program in programs.values() if isinstance(program, LoadedProgram)]
    if len(loaded) == len(programs) == 1 and len(replicas) == compiler.program.replicas:
        return dict(zip(arrivals, await _launch(loaded[0], replicas, {}), strict=True))
    count = compiler.program.replicas
    is_uneven = len(set(map(id, programs.values()))) > 1
    group = UnevenReplicas(count, first.op) if is_uneven else Replicas(count)

    async def alone(replica: Replica) -> list[Values]:
        if isinstance(program := programs[replica.specialization], Module):
            return await _evaluate(program, replica, group)
        scope = Scope(run, {}, group, replica.number)
        collectives = collectives_by_key(program.module).items()
        served = {key: partial(single_op, op, scope=scope) for key, op in collectives}
        return (await _launch(compiler.compiled_alone(replica.specialization, replica.number), [replica], served))[0]

    return dict(zip(arrivals, await run.scheduler.gather(map(alone, replicas)), strict=True))


def can_run_alone(arrival: Arrival) -> bool:
    """Whether a replica exchanges nothing with the others, and either knows its number or has no use for it."""
    compiler = arrival.compile_result.compiler
    if compiler.program.cores > 1:
        return False
    program = compiler.compiled(Replica([arrival], arrival.scope.replica).specialization)
    is_numbered = bool(arrival.scope.replicas or arrival.scope.exported_from)
    if isinstance(program, Module):
        return is_numbered
    return program.collective is None and (is_numbered or not any(program.module.walk("stablehlo.replica_id")))


async def _launch(program: LoadedProgram, replicas: Sequence[Replica], served: Served) -> list[list[Values]]:
    arguments = [shards for replica in replicas for shards in replica.device_arguments()]
    ops = [arrival.op for replica in replicas for arrival in replica.arrivals]
    endpoints = {replica.number: replica.first.endpoint for replica in replicas}
    run, cores = replicas[0].first.scope.run, program.cores
    if program.donated:
        program.prepare()  # Here it can still be interrupted.
        donation = Donation(program.donated, [replica.first.updates for replica in replicas])
        with donation.arguments(arguments) as surrendered:  # A program that donates never waits.
            results = await launch(program, surrendered, ops, endpoints, run)
            donation.complete(results)
    else:
        results = await launch(program, arguments, ops, endpoints, run, served)
    return [own.results(results[index * cores :][:cores], program.module) for index, own in enumerate(replicas)]


async def _evaluate(module: Module, replica: Replica, group: Replicas) -> list[Values]:
    first, tilings = replica.first, replica.compiler.result_tilings
    arguments = [replica.whole(index) for index in range(len(replica.shards[0]))]
    scope = replace(first.scope, replicas=group, replica=replica.number, is_on_host=False, endpoint=first.endpoint)
    scope.is_under_xla = True
    for argument in arguments:
        if isinstance(argument, Variable):
            group.adopt(argument, replica.number)
    main = module.entry("main")
    # Legalization turns a handle into its value, part of the way through.
    types = [argument.type for argument in main.arguments]
    passed = [value if is_resource(type_) else _value(value) for value, type_ in zip(arguments, types, strict=False)]
    wholes, cores = await call(main, passed, scope), len(replica.arrivals)
    tiles = [tiling.split(whole, cores) for whole, tiling in zip(wholes, tilings, strict=False)]
    return replica.results([[*(own[core] for own in tiles), *wholes[len(tiles) :]] for core in range(cores)], module)


def _value(argument: Any) -> Any:
    return argument.value if isinstance(argument, Variable) else argument


def _type(argument: Any) -> Type:
    if hasattr(argument, "shape"):
        return _tensor_type(argument.shape, argument.dtype)
    held = _value(argument)
    return resource_of(type_of(held)) if hasattr(held, "shape") else Type(f"!workbench.{type(held).__name__}")


@lru_cache(maxsize=4096)
def _tensor_type(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Type:
    return TensorType(shape, element_type(dtype))
