"""Compiling for a target, in a child process.

There libtpu gets its offline environment whatever JAX does in this one, the compiler can be interrupted, and its crash
costs nobody a kernel.
"""

import math
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from workbench.dialects import hlo
from workbench.ir import Module, OpRecord, WorkbenchError, node_name, source_position
from workbench.xla import child, tpu_library
from workbench.xla.hlo.reading import Series, Text
from workbench.xla.marks import Marked
from workbench.xla.modernize import modernized
from workbench.xla.shardy import for_shardy, partition_count
from workbench.xla.targets.compilation import Buffer, Memory, TargetCompilation
from workbench.xla.targets.dumps import Dump
from workbench.xla.targets.worker import PRESENT_KINDS, Request, compile_request

MAX_CHIPS = 8960
"""The largest pod."""

_TARGET = re.compile(r"(?:v3|v4|v5e|v5p|v6e):([1-9][0-9]{0,3}(?:x[1-9][0-9]{0,3}){1,2})")
_KEPT_BUFFERS = 20
_NAMED_OPS = 3


def compile_for(
    module: Module, target: str, replicas: int | None = None, cores: int | None = None, *, passes: bool = True
) -> TargetCompilation:
    """Compile a StableHLO module for "cpu", "gpu" or a TPU topology such as "v5e:2x2".

    A program that does not fit is a result too.
    `replicas` and `cores` default to the module's own. Without `passes`, XLA's passes are not kept.
    """
    from workbench.xla import jaxlib

    kind = target if target in PRESENT_KINDS else "tpu"
    if kind == "tpu":
        _require_target(target)
    replicas = int(module.get("mhlo.num_replicas", 1)) if replicas is None else replicas
    cores = partition_count(module) if cores is None else cores
    if min(replicas, cores) < 1:
        raise WorkbenchError(f"a program cannot have {replicas} replicas of {cores} cores")
    marked = Marked(for_shardy(modernized(module), cores))
    jaxlib.require_program(marked)
    if kind == "tpu":
        jaxlib.require_tpu_types(marked)
    with TemporaryDirectory(prefix="workbench-") as folder:
        request = Request(marked.text, target, replicas, cores, passes, folder)
        answer = child.call(compile_request, request, kind=kind)
        if failure := answer.get("failure"):
            compiler = "the TPU compiler" if kind == "tpu" else "XLA"
            raise marked.error(f"{compiler} refuses this program for {target}: {failure}", failure)
        # Later modules are helpers that the compiler makes for itself.
        return _compilation(module, marked, request, answer, next(iter(Dump.all_in(Path(folder))), Dump([])))


def _require_target(target: str) -> None:
    if not (spelled := _TARGET.fullmatch(target)):
        examples = "v4:2x2x1, v5e:2x2, v5e:16x16, v5p:2x2x2 or v6e:2x4"
        raise WorkbenchError(f"'{target}' is no TPU target; name cpu, gpu, or a grid of chips such as {examples}")
    if math.prod(map(int, spelled[1].split("x"))) > MAX_CHIPS:
        raise WorkbenchError(f"the target {target} is over the limit of {MAX_CHIPS} chips")
    if not tpu_library.is_installed():
        raise WorkbenchError(f"compiling for {target} needs libtpu, on Linux: pip install 'tpu-workbench[tpu]'")


def _compilation(
    module: Module, marked: Marked, request: Request, answer: dict[str, Any], dump: Dump
) -> TargetCompilation:
    passes = [(name, text.hlo) for name, text in dump.passes()]
    optimized = answer.get("hlo") or dump.optimized().hlo or passes[-1][1]
    own = {op.id: op for op in module.snapshot().walk()}
    marked_ops = {op.id: op.id if op.id in own or not op.origins else op.origins[0] for op in marked.ops}
    final = Series([Text(optimized)], lambda name, op_name: marked.mentioned_in(op_name))[0].record
    op_ids = {
        name: tuple(dict.fromkeys(marked_ops[origin] for origin in op.origins))
        for op in final.walk()
        if (name := hlo.instruction_name(op))
    }
    outermost = (op for function in final.children for op in function.children if op.name == hlo.FUSION)
    sizes = answer.get("memory") or dump.memory()

    def buffer(size: int, shape: str, instruction: str) -> Buffer:
        ids = op_ids.get(instruction, ())
        return Buffer(size, shape, instruction, ids, _in_words([own[op_id] for op_id in ids if op_id in own]))

    return TargetCompilation(
        target=request.target,
        chip=answer["chip"],
        replicas=request.replicas,
        cores=request.cores,
        hlo=optimized,
        passes=tuple(passes) if request.passes else (),
        op_ids=op_ids,
        fusions={name: op_ids[name] for name in map(hlo.instruction_name, outermost) if name},
        memory=Memory(sizes["arguments"], sizes["outputs"], sizes["temporaries"], sizes["code"], answer["capacity"])
        if sizes
        else None,
        largest_buffers=tuple(buffer(*value) for value in dump.values()[:_KEPT_BUFFERS]),
        schedule=dump.schedule(),
        flops=answer.get("flops"),
        verdict=answer.get("verdict", ""),
        marked_ops=tuple(marked_ops[op.id] for op in marked.ops),
    )


def _in_words(ops: list[OpRecord]) -> str:
    """The last few ops, which are nearest to the value."""
    places = {node_name(op.location) or op.name: source_position(op.location) for op in ops}
    return ", ".join(f"{name} at {place}" if place else name for name, place in list(places.items())[-_NAMED_OPS:])
