"""Running a loaded program. One that talks to the host or may not end gets a thread, so that the host can go on."""

from __future__ import annotations

import queue
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from time import perf_counter

import numpy as np

from workbench.ir import Op, WorkbenchError, type_of
from workbench.runtime.blocks import call
from workbench.runtime.channels import Channels, Endpoint
from workbench.runtime.loading import LoadedProgram, Transfer
from workbench.runtime.replicas import Replicas
from workbench.runtime.rules import Values
from workbench.runtime.scheduling import Future
from workbench.runtime.scopes import Run, Scope
from workbench.runtime.votes import DisagreementError

WIND_DOWN_SECONDS = 5.0
"""How long a failed run waits for its program, which receives zeros from then on, to end."""

Served = Mapping[str, Callable[[Values], Awaitable[Values]]]
"""By their keys, the transfers that no op of the host module answers, and what answers each."""

_THREAD_NAME = "workbench device program"


def has_stray_programs() -> bool:
    """Whether a program outlives its run, which failed or was interrupted. XLA cannot be stopped from outside."""
    return any(thread.name == _THREAD_NAME for thread in threading.enumerate())


async def launch(
    program: LoadedProgram,
    arguments: Sequence[Values],
    ops: Sequence[Op],
    endpoints: Mapping[int, Endpoint],
    run: Run,
    served: Served | None = None,
) -> Sequence[Values]:
    """The results on each device. `ops` has the op that each device works for, `endpoints` a name for each replica."""
    program.prepare()
    if run.peers:
        await _wait_for_devices(ops[0], run)
    start, context = perf_counter(), run.context
    state = program.instrumented.state(context, ops[0].id)
    given = [[*own, *state] for own in arguments] if state else arguments
    if program.needs_thread:
        conversation = (_JobConversation if run.peers else _Conversation)(program, endpoints, run, served or {})
        results = program.of_all_devices(await conversation.hold(given))
    else:
        results = program.run(given)
    try:
        results = program.instrumented.settle(context, ops[0].id, state, results)
    except DisagreementError as error:
        if error.is_decisive or program.transfers or program.cores > 1:
            raise
        return await _evaluate(program, arguments, error, run)
    end = perf_counter()
    run.devices[program.devices] = None
    run.warnings.update(dict.fromkeys(program.warnings))
    for op, device in zip(ops, program.devices.members, strict=True):
        run.events.append((f"{program.devices.kind}:{device.id}", op.name, op.id, start, end))
    return results


async def _wait_for_devices(op: Op, run: Run) -> None:
    """All processes must launch in one order, so nothing starts while a thread runs a program that spans them."""
    while busy := [
        work for work in run.scheduler.background if isinstance(work, _Conversation) and work.program.spans_processes
    ]:
        free: Future[None] = Future()
        busy[0].ended.callbacks.append(partial(run.scheduler.resolve, free, None))
        await run.scheduler.wait(free, op, lambda: "another program to leave the job's devices")


async def _evaluate(
    program: LoadedProgram, arguments: Sequence[Values], doubt: DisagreementError, run: Run
) -> list[Values]:
    """Run a program whose replicas parted ways, but may yet meet at every collective. Op by op, every wait is known."""
    main, replicas = program.module.entry("main"), Replicas(program.replicas)
    message = f"{doubt.message}, so the program was evaluated op by op on the host"
    run.warnings[replace(doubt.diagnostics[0], severity="warning", message=message)] = None
    jobs = (call(main, own, Scope(run, {}, replicas, number)) for number, own in enumerate(arguments))
    return await run.scheduler.gather(jobs)


class _Conversation:
    """One launch. XLA's threads only post to the scheduler and wait for replies; all else happens on its thread."""

    def __init__(self, program: LoadedProgram, endpoints: Mapping[int, Endpoint], run: Run, served: Served) -> None:
        self.program, self._endpoints, self._served = program, endpoints, served
        self._scheduler, self._channels = run.scheduler, run.part(Channels)
        self._waiting: set[int] = set()
        self._replies = {replica: queue.SimpleQueue[Values | None]() for replica in endpoints}
        self._is_abandoned = False
        self._outcome: Sequence[Values] | Exception = ()
        self.ended: Future[None] = Future()

    async def hold(self, arguments: Sequence[Values]) -> Sequence[Values]:
        run_program = self.program.reserve(self._answer)

        def work() -> None:
            try:
                self._outcome = run_program(arguments)
            except Exception as error:  # It is raised again below, on the thread that called the runtime.
                self._outcome = error
            self._post_end()

        self._thread = threading.Thread(target=work, name=_THREAD_NAME, daemon=True)
        self._thread.start()
        self._scheduler.background[self] = None
        await self.ended
        del self._scheduler.background[self]
        self._thread.join()  # Python kills a thread that is still there at exit, which aborts inside jaxlib.
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome

    def is_waiting(self) -> bool:
        return bool(self._waiting)

    def is_stuck(self) -> bool:
        """The program cannot end while a replica waits, and the others matter only if the host listens to them."""
        others = (endpoint for replica, endpoint in self._endpoints.items() if replica not in self._waiting)
        return bool(self._waiting) and not any(map(self._channels.is_awaited, others))

    def abandon(self) -> None:
        self._is_abandoned = True
        for replies in self._replies.values():
            replies.put(None)
        if self.program.transfers:
            self._thread.join(WIND_DOWN_SECONDS)

    def _answer(self, transfer: Transfer, replica: int, sent: Values) -> Values | None:
        if self._is_abandoned:
            return None
        self._post_transfer(transfer, replica, sent)
        # Even a plain send waits its turn, so that a fast loop cannot pile up work.
        return self._replies[replica].get()

    def _post_transfer(self, transfer: Transfer, replica: int, sent: Values) -> None:
        self._scheduler.post(lambda: self._scheduler.start(self._serve(transfer, replica, sent)))

    def _post_end(self) -> None:
        self._scheduler.post(lambda: self._scheduler.resolve(self.ended, None))

    def _reply(self, replica: int, arrays: Values) -> None:
        self._replies[replica].put(arrays)

    async def _serve(self, transfer: Transfer, replica: int, sent: Values) -> None:
        self._waiting.add(replica)
        if answer := self._served.get(transfer.keys[0] or ""):
            message = await answer(sent)
        else:
            endpoint = self._endpoints[replica]
            message = await self._channels.exchange(endpoint, transfer.keys, sent, transfer.op, transfer.mapped_cores)
        self._waiting.remove(replica)
        arrays = [array for array in map(np.asarray, message) if array.size]
        given, expected = [type_of(array) for array in arrays], list(transfer.receives.values())
        # A TPU that has nothing to receive still waits for a scalar, which may as well be zero.
        if given != expected and (arrays or self.program.devices.kind != "tpu"):
            raise transfer.op.error(f"expects {expected} as '{transfer.keys[1]}', but the host sends {given}")
        self._reply(replica, arrays)


class _JobConversation(_Conversation):
    """One launch in a job. Every process hears what any replica sends, and replies to the replicas that it drives."""

    def __init__(self, program: LoadedProgram, endpoints: Mapping[int, Endpoint], run: Run, served: Served) -> None:
        super().__init__(program, endpoints, run, served)
        assert run.peers is not None
        self._process, self._running = run.peers.process, run.peers.processes
        self._announce = run.peers.listen(self._hear)
        local = program.devices.local
        self._own = {replica for index, replica in enumerate(endpoints) if index * program.cores in local}

    def _post_transfer(self, transfer: Transfer, replica: int, sent: Values) -> None:
        if self.program.spans_processes or not self._process:  # Of a copy in each process, one speaks for all.
            # Nothing may be raised into XLA. The scheduler finds out by itself if the coordinator has gone.
            with suppress(WorkbenchError):
                self._announce([self.program.transfers.index(transfer), replica], sent)

    def _post_end(self) -> None:
        with suppress(WorkbenchError):
            self._announce(self._process, [])

    def _reply(self, replica: int, arrays: Values) -> None:
        if replica in self._own:
            super()._reply(replica, arrays)

    def _hear(self, subject: list[int] | int, sent: Values) -> None:
        """`subject` is the number of a transfer and a replica, or else a process in which the program has ended."""
        if isinstance(subject, list):
            self._scheduler.start(self._serve(self.program.transfers[subject[0]], subject[1], sent))
            return
        self._running -= 1
        if not self._running or (subject == self._process and isinstance(self._outcome, Exception)):
            self._scheduler.resolve(self.ended, None)
