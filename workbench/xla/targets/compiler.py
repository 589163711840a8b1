"""Compiling with libtpu, in a process of its own.

There it gets its offline environment whatever JAX does in this one, it can be interrupted, and a crash of the
compiler costs nobody a kernel.
"""

import json
import math
import os
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from workbench.files import decode
from workbench.ir import Module, OpRecord, WorkbenchError, node_name, source_position, to_bytes
from workbench.xla import tpu_library
from workbench.xla.marks import Marked
from workbench.xla.modernize import modernized
from workbench.xla.targets.compilation import Buffer, Compilation, Memory
from workbench.xla.targets.dumps import Dump, op_names

REQUEST, PROGRAM, ANSWER, DUMP = "request.json", "program.mlir", "answer.json", "dump"

MAX_CHIPS = 8960
"""The largest pod."""

_TARGET = re.compile(r"(?:v3|v4|v5e|v5p|v6e):([1-9][0-9]{0,3}(?:x[1-9][0-9]{0,3}){1,2})")
_KEPT_BUFFERS = 20
_NAMED_OPS = 3


def compile_for(
    module: Module, target: str, replicas: int | None = None, cores: int | None = None, *, passes: bool = True
) -> Compilation:
    """Compile a StableHLO module for a TPU topology such as `v5e:2x2`. A program that does not fit is a result too.

    `replicas` and `cores` default to the module's own. Without `passes`, XLA's passes are not kept.
    """
    from workbench.xla import jaxlib

    _require_target(target)
    replicas = int(module.get("mhlo.num_replicas", 1)) if replicas is None else replicas
    cores = int(module.get("mhlo.num_partitions", 1)) if cores is None else cores
    if min(replicas, cores) < 1:
        raise WorkbenchError(f"a program cannot have {replicas} replicas of {cores} cores")
    marked = Marked(modernized(module))
    jaxlib.require_program(marked)
    jaxlib.require_tpu_types(marked)
    with TemporaryDirectory(prefix="workbench-") as name:
        request = {"target": target, "replicas": replicas, "cores": cores, "passes": passes}
        answer = _ask_worker(Path(name), marked.text, request)
        if "refusal" in answer:
            raise WorkbenchError(answer["refusal"])
        if failure := answer.get("failure"):
            raise marked.error(f"the TPU compiler refuses this program for {target}: {failure}", failure)
        return _compilation(module, marked, request, answer, Dump(Path(name) / DUMP))


def _require_target(target: str) -> None:
    if not (spelled := _TARGET.fullmatch(target)):
        examples = "v4:2x2x1, v5e:2x2, v5e:16x16, v5p:2x2x2 or v6e:2x4"
        raise WorkbenchError(f"'{target}' is no TPU target; name a generation and a grid of chips, such as {examples}")
    if math.prod(map(int, spelled[1].split("x"))) > MAX_CHIPS:
        raise WorkbenchError(f"the target {target} is over the limit of {MAX_CHIPS} chips")
    if not tpu_library.is_installed():
        raise WorkbenchError(f"compiling for {target} needs libtpu, on Linux: pip install 'tpu-workbench[tpu]'")


def _ask_worker(folder: Path, program: str, request: dict[str, Any]) -> dict[str, Any]:
    (folder / PROGRAM).write_bytes(to_bytes(program))
    (folder / REQUEST).write_text(json.dumps(request))
    environment = os.environ | tpu_library.OFFLINE_ENVIRONMENT
    environment["JAX_PLATFORMS"] = "cpu"
    environment["ALLOW_MULTIPLE_LIBTPU_LOAD"] = "1"  # Its lock is for the chips, which compiling leaves alone.
    environment["PYTHONPATH"] = os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)
    command = [sys.executable, "-m", f"{__package__}.worker"]
    finished = subprocess.run(command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    if not (folder / ANSWER).exists():
        lines = decode(finished.stderr).strip().splitlines()
        cause = next((line for line in lines if re.match(r"F[0-9]{4} ", line)), lines[-1] if lines else "no message")
        raise WorkbenchError(f"the TPU compiler stopped with status {finished.returncode}: {cause}")
    return dict(json.loads((folder / ANSWER).read_text()))


def _compilation(
    module: Module, marked: Marked, request: dict[str, Any], answer: dict[str, Any], dump: Dump
) -> Compilation:
    passes = dump.passes()
    hlo = answer.get("hlo") or dump.read("after_optimizations") or passes[-1][1]
    names, fusions = op_names(hlo)
    own = {op.id for op in module.snapshot().walk()}
    ops = {instruction: marked.mentioned_in(name) for instruction, name in names.items()}
    op_ids = {
        instruction: tuple(dict.fromkeys(op.id if op.id in own else op.origins[0] for op in found))
        for instruction, found in ops.items()
    }
    sizes = answer.get("memory") or dump.memory()
    return Compilation(
        target=request["target"],
        chip=answer["chip"],
        replicas=request["replicas"],
        cores=request["cores"],
        hlo=hlo,
        passes=tuple(passes) if request["passes"] else (),
        op_ids=op_ids,
        fusions={name: op_ids[name] for name in fusions},
        memory=Memory(sizes["arguments"], sizes["outputs"], sizes["temporaries"], sizes["code"], answer["capacity"])
        if sizes
        else None,
        largest_buffers=tuple(
            Buffer(*value, op_ids.get(value.instruction, ()), _in_words(ops.get(value.instruction, [])))
            for value in dump.values()[:_KEPT_BUFFERS]
        ),
        flops=answer.get("flops"),
        verdict=answer.get("verdict", ""),
    )


def _in_words(ops: list[OpRecord]) -> str:
    """The last few ops, which are nearest to the value."""
    places = {node_name(op.location) or op.name: source_position(op.location) for op in ops}
    return ", ".join(f"{name} at {place}" if place else name for name, place in list(places.items())[-_NAMED_OPS:])
