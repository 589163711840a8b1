"""Running a loaded program. One that talks to the host or may not end gets a thread, so that the host can go on."""

from __future__ import annotations

import queue
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from time import perf_counter

import numpy as np

from workbench.ir import Op, type_of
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
    start, context = perf_counter(), run.context
    state = program.instrumented.state(context, ops[0].id)
    given = [[*own, *state] for own in arguments] if state else arguments
    if program.needs_thread:
        results = await _Conversation(program, endpoints, run, served or {}).hold(given)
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
        self._program, self._endpoints, self._served = program, endpoints, served
        self._scheduler, self._channels = run.scheduler, run.part(Channels)
        self._waiting: set[int] = set()
        self._replies = {replica: queue.SimpleQueue[Values | None]() for replica in endpoints}
        self._is_abandoned = False

    async def hold(self, arguments: Sequence[Values]) -> Sequence[Values]:
        run_program = self._program.reserve(self._answer)
        ended: Future[Sequence[Values] | Exception] = Future()

        def work() -> None:
            outcome: Sequence[Values] | Exception
            try:
                outcome = run_program(arguments)
            except Exception as error:  # It is raised again below, on the thread that called the runtime.
                outcome = error
            self._scheduler.post(lambda: self._scheduler.resolve(ended, outcome))

        self._thread = threading.Thread(target=work, name=_THREAD_NAME, daemon=True)
        self._thread.start()
        self._scheduler.background[self] = None
        outcome = await ended
        del self._scheduler.background[self]
        self._thread.join()  # Python kills a thread that is still there at exit, which aborts inside jaxlib.
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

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
        if self._program.transfers:
            self._thread.join(WIND_DOWN_SECONDS)

    def _answer(self, transfer: Transfer, replica: int, sent: Values) -> Values | None:
        if self._is_abandoned:
            return None
        self._scheduler.post(lambda: self._scheduler.start(self._serve(transfer, replica, sent)))
        # Even a plain send waits its turn, so that a fast loop cannot pile up work.
        return self._replies[replica].get()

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
        if given != expected and (arrays or self._program.devices.kind != "tpu"):
            raise transfer.op.error(f"expects {expected} as '{transfer.keys[1]}', but the host sends {given}")
        self._replies[replica].put(arrays)
