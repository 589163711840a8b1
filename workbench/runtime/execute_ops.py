"""The execute ops, where those of all replicas and cores meet, and the host's side of transfers."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Hashable
from functools import partial

import numpy as np

from workbench.analysis.devices import DeviceName, parse_device
from workbench.dialects.tf.execution import EXECUTE, EXECUTE_AND_UPDATE
from workbench.ir import Module, Op, omit
from workbench.ops.handles import Variable
from workbench.runtime.channels import Channel, Channels, Endpoint
from workbench.runtime.compile_ops import Compilations
from workbench.runtime.execution import Arrival, can_run_alone, execute
from workbench.runtime.programs import DeviceProgram
from workbench.runtime.rules import Values, rule
from workbench.runtime.scheduling import Future
from workbench.runtime.scopes import Run, Scope, Settings

Seat = tuple[int, Hashable]
"""A core, and something that tells its replica from the others."""
Ticket = tuple[Arrival, Future[Values]]


@rule(EXECUTE)
async def execute_program(op: Op, operands: Values, scope: Scope) -> Values:
    return await _arrive(op, scope.variables_for(op, operands), scope)


@rule(EXECUTE_AND_UPDATE)
async def execute_and_update(op: Op, operands: Values, scope: Scope) -> Values:
    handles = scope.variables_for(op, operands)
    reads, updates = op.require("device_var_reads_indices", tuple), op.require("device_var_updates_indices", tuple)
    values = list(handles)
    if len(reads) != len(updates):
        raise op.error(f"reads {len(reads)} variables, but says for {len(updates)} whether they are updated")
    for index in reads:
        if not 0 <= index < len(handles) or not isinstance(handles[index], Variable):
            raise op.error(f"reads a variable from operand {index}, which is none")
        if (value := handles[index].value) is None:
            raise op.error(f"reads the variable at operand {index}, which is not initialized")
        values[index] = value
    results = await _arrive(op, values, scope)
    if max(updates, default=-1) >= len(results):
        raise op.error(f"updates a variable from result {max(updates)} of a program that has {len(results)}")
    for read, update in zip(reads, updates, strict=True):
        if update >= 0:
            handles[read].value = results[update]
    return omit(results, updates)


@rule("tf._XlaRecvAtHost", "tf._XlaRecvAtHostV2")
async def receive_at_host(op: Op, operands: Values, scope: Scope) -> Values:
    channel = Channel(_peer(op, operands, scope), "device", op.require("key", str))
    return await scope.run.part(Channels).receive(channel, op) if op.results else []


@rule("tf._XlaSendFromHost", "tf._XlaSendFromHostV2")
async def send_from_host(op: Op, operands: Values, scope: Scope) -> Values:
    count = max(len(operands) - (2 if op.name.endswith("V2") else 1), 0)
    if count:
        channel = Channel(_peer(op, operands[count:], scope), "host", op.require("key", str))
        scope.run.part(Channels).send(channel, operands[:count])
    return []


class Meetings:
    """The n-th execute op of a seat runs together with the n-th of every other seat of that program."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._queues: dict[Hashable, dict[Seat, deque[Ticket]]] = {}

    async def attend(self, arrival: Arrival) -> Values:
        op, scope, program = arrival.op, arrival.scope, arrival.compilation.compiler.program
        replicate = scope.replicas or scope.exported_from
        seats = self._queues.setdefault((program.digest, replicate), {})
        seat = (arrival.core, scope.replica if replicate else scope.device or op)
        results: Future[Values] = Future()
        seats.setdefault(seat, deque()).append((arrival, results))
        if len(seats) >= program.replicas * program.cores:
            by_core = [[seat for seat in seats if seat[0] == core] for core in range(program.cores)]
            if all(len(present) >= program.replicas for present in by_core):
                columns = [self._in_order(_take(seats, present[: program.replicas])) for present in by_core]
                await self._execute(dict(enumerate(map(list, zip(*columns, strict=True)))))

        def absentees() -> str:
            whole = f"{program.replicas} replicas" + (f" of {program.cores} cores" if program.cores > 1 else "")
            return f"the other execute ops of its program, which has {whole} and {len(seats)} of those ops waiting"

        return await self._run.scheduler.wait(results, op, absentees, partial(self._go_alone, seats, seat))

    async def _execute(self, tickets: dict[int, list[Ticket]]) -> None:
        arrivals = {replica: [arrival for arrival, _ in cores] for replica, cores in tickets.items()}
        for _, future in itertools.chain(*tickets.values()):
            self._run.scheduler.forget(future)
        results = await execute(arrivals)
        # Replica 0 goes on last, so that its writes to a variable that all replicas share are the ones that stay.
        for replica in reversed(tickets):
            for (_, future), values in zip(tickets[replica], results[replica], strict=True):
                self._run.scheduler.resolve(future, values)

    def _go_alone(self, seats: dict[Seat, deque[Ticket]], seat: Seat) -> bool:
        """A replica that needs no other runs by itself, if the host makes the others wait for it."""
        if seat not in seats or not can_run_alone(arrival := seats[seat][0][0]):
            return False
        self._run.scheduler.start(self._execute({arrival.scope.replica: _take(seats, [seat])}))
        return True

    def _in_order(self, tickets: list[Ticket]) -> list[Ticket]:
        """Legacy export does not number the replicas, but writes them one after another."""
        positions = self._run.settings.prepared(_positions, Module.around(tickets[0][0].op))
        return sorted(tickets, key=lambda ticket: (ticket[0].scope.replica, positions[ticket[0].op]))


async def _arrive(op: Op, operands: Values, scope: Scope) -> Values:
    found = scope.run.part(Compilations).find(operands[-1]) if operands else None
    if found is None:
        raise op.error("needs a program key from a compile op as its last operand")
    compilation, core = found
    if compilation.error:
        raise compilation.error.note(f"'{op.name}' cannot run that program", op)
    program = compilation.compiler.program
    if core >= program.cores:
        raise op.error(f"gets the key of core {core} of a program that has {program.cores}")
    device = parse_device(scope.device) or DeviceName()
    endpoint = _endpoint(program, scope, scope.replica if device.id is None else device.id)
    arrival = Arrival(op, scope, compilation, core, operands[:-1], endpoint)
    if program.replicas == program.cores == 1:
        return (await execute({0: [arrival]}))[0][0]
    return await scope.run.part(Meetings).attend(arrival)


def _peer(op: Op, operands: Values, scope: Scope) -> Endpoint:
    """The replica that a host op talks to. `operands` are the program's key and, for the V2 ops, the ordinal."""
    if len(operands) != (2 if op.name.endswith("V2") else 1):
        raise op.error("lacks the program key or the device ordinal among its operands")
    found = scope.run.part(Compilations).find(operands[0])
    ordinal = np.asarray(operands[1]).item() if len(operands) > 1 else op.get("device_ordinal", 0)
    return _endpoint(found[0].compiler.program, scope, ordinal) if found else Endpoint(None, scope.replica)


def _endpoint(program: DeviceProgram, scope: Scope, ordinal: int) -> Endpoint:
    if scope.replicas is not None or program.replicas == 1:
        return Endpoint(program.digest, scope.replica)
    return Endpoint(program.digest, ((parse_device(scope.device) or DeviceName()).task or 0, ordinal))


def _take(seats: dict[Seat, deque[Ticket]], chosen: list[Seat]) -> list[Ticket]:
    tickets = [seats[seat].popleft() for seat in chosen]
    for seat in chosen:
        if not seats[seat]:
            del seats[seat]
    return tickets


def _positions(module: Module, settings: Settings) -> dict[Op, int]:
    return {op: index for index, op in enumerate(module.walk(EXECUTE, EXECUTE_AND_UPDATE))}
