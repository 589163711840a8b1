"""The execute ops, with the rendezvous of all replicas and cores, and the host's side of transfers."""

from __future__ import annotations

import itertools
from collections import defaultdict, deque
from collections.abc import Hashable
from functools import partial

import numpy as np

from workbench.analysis.devices import DeviceName, parse_device
from workbench.dialects.tf.execution import EXECUTE, EXECUTE_AND_UPDATE
from workbench.dialects.tf_device import ParallelExecute
from workbench.ir import Module, Op, omit
from workbench.ops.handles import Variable
from workbench.runtime.channels import Channel, Channels, Endpoint
from workbench.runtime.compile_ops import CompileResults
from workbench.runtime.donation import ResidentVariable, Updates
from workbench.runtime.execution import Arrival, can_run_alone, execute
from workbench.runtime.programs import DeviceProgram
from workbench.runtime.rules import Values, rule
from workbench.runtime.scheduling import Future
from workbench.runtime.scopes import Run, Scope, Settings

_RECEIVES = ("tf._XlaRecvAtHost", "tf._XlaRecvAtHostV2")
_SENDS = ("tf._XlaSendFromHost", "tf._XlaSendFromHostV2")

Participant = tuple[int, Hashable]
"""A core, and something that tells its replica from the others."""
Request = tuple[Arrival, Future[Values]]


@rule(EXECUTE)
async def execute_program(op: Op, operands: Values, scope: Scope) -> Values:
    return await _arrive(op, scope.variables_for(op, operands), scope, {})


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
        variable = handles[index]
        if (value := variable.peek() if isinstance(variable, ResidentVariable) else variable.value) is None:
            raise op.error(f"reads the variable at operand {index}, which is not initialized")
        values[index] = value
    pairs = zip(reads, updates, strict=True)
    resident = {
        read: (handles[read], to) for read, to in pairs if to >= 0 and isinstance(handles[read], ResidentVariable)
    }
    results = await _arrive(op, values, scope, resident)
    if max(updates, default=-1) >= len(results):
        raise op.error(f"updates a variable from result {max(updates)} of a program that has {len(results)}")
    for read, update in zip(reads, updates, strict=True):
        if update >= 0:
            handles[read].value = results[update]
    return omit(results, updates)


@rule(*_RECEIVES)
async def receive_at_host(op: Op, operands: Values, scope: Scope) -> Values:
    channel = Channel(_peer(op, operands, scope), "device", op.require("key", str))
    return await scope.run.part(Channels).receive(channel, op) if op.results else []


@rule(*_SENDS)
async def send_from_host(op: Op, operands: Values, scope: Scope) -> Values:
    count = max(len(operands) - (2 if op.name.endswith("V2") else 1), 0)
    if count:
        channel = Channel(_peer(op, operands[count:], scope), "host", op.require("key", str))
        scope.run.part(Channels).send(channel, operands[:count])
    return []


class Rendezvous:
    """The n-th execute op of a participant runs together with the n-th of every other participant of that program."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._queues: dict[Hashable, dict[Participant, deque[Request]]] = {}

    async def join(self, arrival: Arrival) -> Values:
        op, scope, program = arrival.op, arrival.scope, arrival.compile_result.compiler.program
        replicate = scope.replicas or scope.exported_from
        queues = self._queues.setdefault((program.digest, replicate), {})
        participant = (arrival.core, scope.replica if replicate else scope.device or op)
        results: Future[Values] = Future()
        queues.setdefault(participant, deque()).append((arrival, results))
        if len(queues) >= program.replicas * program.cores:
            by_core = [
                [participant for participant in queues if participant[0] == core] for core in range(program.cores)
            ]
            if all(len(present) >= program.replicas for present in by_core):
                columns = [self._in_order(_take(queues, present[: program.replicas])) for present in by_core]
                await self._execute(dict(enumerate(map(list, zip(*columns, strict=True)))))

        def absentees() -> str:
            whole = f"{program.replicas} replicas" + (f" of {program.cores} cores" if program.cores > 1 else "")
            return f"the other execute ops of its program, which has {whole} and {len(queues)} of those ops waiting"

        return await self._run.scheduler.wait(results, op, absentees, partial(self._go_alone, queues, participant))

    async def _execute(self, requests: dict[int, list[Request]]) -> None:
        arrivals = {replica: [arrival for arrival, _ in cores] for replica, cores in requests.items()}
        for _, future in itertools.chain(*requests.values()):
            self._run.scheduler.forget(future)
        results = await execute(arrivals)
        # Replica 0 goes on last, so that its writes to a variable that all replicas share are the ones that stay.
        for replica in reversed(requests):
            for (_, future), values in zip(requests[replica], results[replica], strict=True):
                self._run.scheduler.resolve(future, values)

    def _go_alone(self, queues: dict[Participant, deque[Request]], participant: Participant) -> bool:
        """A replica that needs no other runs by itself, if the host makes the others wait for it."""
        if participant not in queues or not can_run_alone(arrival := queues[participant][0][0]):
            return False
        self._run.scheduler.start(self._execute({arrival.scope.replica: _take(queues, [participant])}))
        return True

    def _in_order(self, requests: list[Request]) -> list[Request]:
        """Legacy export does not number the replicas, but writes them one after another."""
        positions = self._run.settings.prepared(_positions, Module.around(requests[0][0].op))
        return sorted(requests, key=lambda request: (request[0].scope.replica, positions[request[0].op]))


async def _arrive(op: Op, operands: Values, scope: Scope, updates: Updates) -> Values:
    found = scope.run.part(CompileResults).find(operands[-1]) if operands else None
    if found is None:
        raise op.error("needs a program key from a compile op as its last operand")
    compile_result, core = found
    if compile_result.error:
        raise compile_result.error.note(f"'{op.name}' cannot run that program", op)
    program = compile_result.compiler.program
    if core >= program.cores:
        raise op.error(f"gets the key of core {core} of a program that has {program.cores}")
    device = parse_device(scope.device) or DeviceName()
    endpoint = _endpoint(program, scope, scope.replica if device.id is None else device.id)
    scope.run.part(Channels).executors[endpoint] = op, scope
    arrival = Arrival(op, scope, compile_result, core, operands[:-1], endpoint, updates)
    if program.replicas == program.cores == 1:
        return (await execute({0: [arrival]}))[0][0]
    return await scope.run.part(Rendezvous).join(arrival)


def _peer(op: Op, operands: Values, scope: Scope) -> Endpoint:
    """The replica that a host op talks to. `operands` are the program's key and, for the V2 ops, the ordinal."""
    if len(operands) != (2 if op.name.endswith("V2") else 1):
        raise op.error("lacks the program key or the device ordinal among its operands")
    found = scope.run.part(CompileResults).find(operands[0])
    ordinal = np.asarray(operands[1]).item() if len(operands) > 1 else op.get("device_ordinal", 0)
    holder = op.enclosing(ParallelExecute)
    core = scope.run.settings.prepared(_mapped_cores, holder)[op] if holder else 0
    if found is None:
        return Endpoint(None, scope.replica, core)
    program = found[0].compiler.program
    if program.cores > 1 and scope.replicas is None and ordinal in (assignment := program.assignment):
        place = assignment.index(ordinal)
        core = core if holder else place % program.cores
        ordinal = assignment[place - core]
    return _endpoint(program, scope, ordinal)._replace(core=core)


def _mapped_cores(holder: Op, settings: Settings) -> dict[Op, int]:
    """Return the core that each host transfer serves. A mapped one has a copy in a region for each core, in order."""
    regions: defaultdict[Hashable, set[int]] = defaultdict(set)
    cores = {}
    for number, region in enumerate(holder.regions):
        for op in region.block.walk(*_RECEIVES, *_SENDS):
            (seen := regions[op.name, op.get("key")]).add(number)
            cores[op] = len(seen) - 1
    return cores


def _endpoint(program: DeviceProgram, scope: Scope, ordinal: int) -> Endpoint:
    if scope.replicas is not None or program.replicas == 1:
        return Endpoint(program.digest, scope.replica)
    return Endpoint(program.digest, ((parse_device(scope.device) or DeviceName()).task or 0, ordinal))


def _take(queues: dict[Participant, deque[Request]], chosen: list[Participant]) -> list[Request]:
    requests = [queues[participant].popleft() for participant in chosen]
    for participant in chosen:
        if not queues[participant]:
            del queues[participant]
    return requests


def _positions(module: Module, settings: Settings) -> dict[Op, int]:
    return {op: index for index, op in enumerate(module.walk(EXECUTE, EXECUTE_AND_UPDATE))}
