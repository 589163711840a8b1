"""Running a module."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from workbench.dialects.hlo import is_hlo
from workbench.dialects.tf.execution import COMPILE
from workbench.ir import Function, Module, WorkbenchError
from workbench.ops.handles import Variable
from workbench.runtime.blocks import call
from workbench.runtime.compile_ops import compile_ahead
from workbench.runtime.compiling import Replacement
from workbench.runtime.donation import ResidentVariable
from workbench.runtime.feeds import Queues
from workbench.runtime.inputs import accept_inputs, parameters_of
from workbench.runtime.job import Peers, digest_in_job, is_in_job
from workbench.runtime.loading import HLO_DIALECTS, is_stablehlo
from workbench.runtime.programs import Specialization
from workbench.runtime.result import HOST, Result
from workbench.runtime.rules import Rule
from workbench.runtime.scopes import Monitor, Observer, Run, Scope, Settings
from workbench.runtime.stablehlo_ops import run_op_by_op, run_whole
from workbench.runtime.streams import JobContext
from workbench.runtime.support import require_support
from workbench.runtime.tensorflow_kernels import TensorFlowKernels
from workbench.runtime.trust import Guard
from workbench.xla import choose_devices
from workbench.xla.hlo.running import as_written


class Runner:
    """Runs any stage of a program. It keeps what it has prepared and compiled, so do not edit `module` afterwards.

    entry: the function to run; by default the module's entry.
    device: `tpu`, `gpu` or `cpu` for compiled programs; by default the best kind of which there are enough.
    programs: for the id of a compile op, what runs in place of its device program.
    trust_edges: order graphs by their edges alone, even one that looks as if export had yet to add them.
    op_by_op: evaluate an entry or a replacement that is all StableHLO one op at a time, so that an observer sees them.
    donate: compile programs to update each `ResidentVariable` in place. Other variables then cost a copy at each run.
    """

    def __init__(
        self,
        module: Module,
        entry: str | None = None,
        device: str | None = None,
        programs: Mapping[int, Replacement] | None = None,
        *,
        trust_edges: bool = False,
        op_by_op: bool = False,
        donate: bool = False,
    ) -> None:
        if is_hlo(module):
            module, entry, device = as_written(module, entry, observable=op_by_op), None, device or "cpu"
        self.function = module.entry(entry)
        self._guard = Guard(self.function)
        if device is not None:
            choose_devices(1, device)
        if programs and (unknown := programs.keys() - {op.id for op in module.walk(COMPILE)}):
            raise WorkbenchError(f"the module has no compile op with the id {min(unknown)}")
        context, tensorflow = JobContext(module), TensorFlowKernels(self._guard)
        self._settings = Settings(
            device, dict(programs or {}), trust_edges, op_by_op, context, tensorflow, donate, self.function
        )
        self._parameters = parameters_of(self.function)
        if is_stablehlo(module) and any(op.dialect in HLO_DIALECTS for op in module.walk()):
            self._call = run_op_by_op if op_by_op else run_whole
        else:
            require_support(self.function, trust_edges, tensorflow)
            self._call = call

    def intercepted(self, interceptor: Callable[[Rule], Rule]) -> Runner:
        """Return a runner that evaluates each op by the rule that `interceptor` makes of the op's own."""
        runner = copy.copy(self)
        runner._settings = replace(self._settings, interceptor=interceptor, _prepared={})
        return runner

    def compile_ahead(self, programs: Collection[tuple[int, Specialization]]) -> None:
        """Start compiling, in the background, the programs of the compile ops with these ids for these arguments."""
        ops = {op.id: op for op in Module.around(self.function).walk(COMPILE)}
        for op_id, specialization in programs:
            compile_ahead(ops[op_id], specialization, self._settings)

    def run(
        self,
        inputs: Sequence[Any] = (),
        observer: Observer | None = None,
        monitor: Monitor | None = None,
        queues: Queues | None = None,
    ) -> Result:
        """Call the entry with one array for each argument.

        A resource argument takes its initial value, or a `Variable`, which is updated and stays on its device.
        The result leaves out each `ResidentVariable`, whose memory the next run may reuse.
        `queues` are those of infeed and outfeed, if they are to last from run to run.
        """
        peers = Peers(self._settings.prepared(_digest, self.function)) if is_in_job() else None
        started, run = perf_counter(), Run(self._settings, observer, monitor, peers)
        run.queues = Queues(self._guard.provenance.queued) if queues is None else queues
        try:
            with peers.taking_part() if peers else nullcontext(), run.cleanup:
                arguments = accept_inputs(self.function, self._parameters, inputs)
                self._guard.require_harmless_on(arguments)
                outputs = run.scheduler.run(self._call(self.function, arguments, Scope(run, {})))
        except RecursionError:
            raise self.function.error("makes calls that nest too deeply, as in an endless recursion") from None
        except MemoryError as problem:
            raise self.function.error(f"needs more memory than there is: {problem}") from None
        variables = {
            index: value.value
            for index, value in enumerate(arguments)
            if isinstance(value, Variable) and not isinstance(value, ResidentVariable)
        }
        return Result(
            [_as_array(output) for output in outputs],
            {index: value for index, value in variables.items() if value is not None},
            tuple(dict.fromkeys(map(str, run.devices))) or (HOST,),
            tuple(run.warnings),
            {op_id: tuple(found) for op_id, found in run.specializations.items()},
            run.events,
            started,
            tuple(run.tensorflow_kernels),
            tuple(run.recompilations),
            {str(feed): messages for feed, messages in run.queues.snapshot().items()},
        )


def _digest(function: Function, settings: Settings) -> str:
    return digest_in_job(Module.around(function))


def _as_array(output: Any) -> Any:
    """A handle that is returned stands for its value; a tensor list is an array that holds it as an object."""
    value = output.value if isinstance(output, Variable) else output
    return value if hasattr(value, "shape") else np.array(value, object)
