"""Host ops in a job: an effect happens in one process, and what may differ between processes is taken from that one.

That process is the host of the op's replica, or process 0 for an op of the whole program.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.dialects.tf import is_resource, is_variant
from workbench.dialects.tf_executor.parallel_ids import parallel_branches
from workbench.ir import Module, Op, UnsupportedError, reachable_functions
from workbench.ops.handles import Variable
from workbench.ops.interfaces import CallsPython, Fails, NamesResource, ReadsClock, Reports, WritesOutside
from workbench.runtime.distributed import devices_for
from workbench.runtime.programs import device_programs
from workbench.runtime.scopes import Kernel, Scope, Settings


def in_our_kernel(op: Op, scope: Scope, kernel: Kernel, operands: Sequence[Any]) -> Sequence[Any]:
    """Return the results of `op`. Every process runs our kernels, except those that print or tell the time."""
    if op.has(ReadsClock):
        return _from_its_host(op, scope, lambda: kernel(operands))
    return operands[: len(op.results)] if _prints(op) and not _is_own(op, scope) else kernel(operands)


def in_tensorflows_kernel(op: Op, scope: Scope, kernel: Kernel, operands: Sequence[Any]) -> Sequence[Any]:
    """Return the results of `op`, with the same arrays in every process.

    Each process has its own iterators, tables and writers, so all run an op that makes or uses one, unless it has an
    effect outside the program. Any other op runs in one process.
    """
    has_effect = scope.run.settings.prepared(_has_outside_effect, op)[0]
    makes_handles = any(is_resource(type_) or is_variant(type_) or type_.dtype is None for type_ in op.result_types)
    if makes_handles and op.has(CallsPython):
        raise op.error("returns a handle from Python, which the job's other processes cannot use", UnsupportedError)
    if makes_handles or not (has_effect or all(map(_is_array, operands))):
        results = kernel(operands)
        arrays = [] if op.has(NamesResource) else list(filter(_is_array, results))
        agreed = iter(_from_its_host(op, scope, lambda: arrays) if arrays else ())
        return [next(agreed, result) if _is_array(result) else result for result in results]
    variables = [value for value in operands if isinstance(value, Variable)]
    shared = _from_its_host(op, scope, lambda: [*kernel(operands), *map(Variable.read, variables)])
    for variable, value in zip(variables, shared[len(op.results) :], strict=True):
        variable.value = value
    return shared[: len(op.results)]


def _from_its_host(op: Op, scope: Scope, compute: Callable[[], Sequence[Any]]) -> Sequence[Any]:
    assert scope.run.peers is not None
    return scope.run.peers.from_one(f"{op.name}/{scope.replica}", compute if _is_own(op, scope) else None)


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape")


def _prints(op: Op) -> bool:
    return op.has(Reports) and not op.has(Fails)


def _has_outside_effect(op: Op, settings: Settings) -> tuple[bool]:
    ops = [op, *(inner for function in reachable_functions([op]) for inner in function.walk())]
    return (any(_prints(own) or own.has(WritesOutside) or own.has(CallsPython) for own in ops),)


def _is_own(op: Op, scope: Scope) -> bool:
    """Return whether this process is the one to run `op`."""
    peers, settings, module = scope.run.peers, scope.run.settings, Module.around(op)
    assert peers is not None
    if scope.replicas is not None:
        count = scope.replicas.count
    else:
        count = settings.prepared(_exported_counts, module)[scope.exported_from] if scope.exported_from else 1
    if count > 1 and (served := settings.prepared(_served_replicas, module).get(count)) is not None:
        return scope.replica in served
    # Until a program is compiled, its replicas are dealt out as its devices will be.
    return scope.replica in np.array_split(np.arange(count), peers.processes)[peers.process]


def _exported_counts(module: Module, settings: Settings) -> Counter[str]:
    """Return how many replicas each replicate op had, by the name that export gave it."""
    return Counter(group for group, _ in {pair for op in module.walk() for pair in parallel_branches(op).items()})


def _served_replicas(module: Module, settings: Settings) -> dict[int, list[int]]:
    """Return the replicas whose first core this process drives, for each size of program that spans processes."""
    served = {}
    for program in device_programs(module):
        devices = devices_for(program.replicas * program.cores, settings.device, program.assignment)
        if len(local := devices.local) < len(devices):
            served[program.replicas] = [index // program.cores for index in local if not index % program.cores]
    return served
