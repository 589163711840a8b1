"""The Devices view: which replica and core runs what, how tensors are split, and a run's timeline."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench import protos
from workbench.debug.blobs import metadata_type
from workbench.debug.explain import side_of
from workbench.dialects.tf_executor import Island
from workbench.ir import EMPTY, Dictionary, OpRecord
from workbench.stages import Stage
from workbench.stages.index import Index
from workbench.widgets.parts import Cell, Part, code, column, link, section, table, text

if TYPE_CHECKING:
    from workbench.runtime import Result

PROGRAMS_OPEN = 8
KINDS_AT_FIRST = 4
MOST_TILES = 64
LONGEST_RUN = 8
_ONLY_NAMES = "These are the module's names for devices. A run says which hardware stood for them."


def describe_devices(stage: Stage, index: Index, final: Stage, final_number: int, result: Result | None) -> list[Part]:
    """Programs are described as the `final` host stage has them, since only there is their metadata whole."""
    sections = section("Timeline", _timeline(result)) if result else []
    sections += _programs(final, final_number) + section(f"Ops by device in {stage.name}", _tally(stage, index))
    return sections + (
        [] if result else section("Timeline", text("After a run, this shows when the host and the devices worked."))
    )


@lru_cache(maxsize=1)
def _programs(final: Stage, final_number: int) -> list[Part]:
    sections = []
    executes = list(final.record.walk("tf.TPUExecute", "tf.TPUExecuteAndUpdateVariables"))
    for number, op in enumerate(final.record.walk("tf._TPUCompileMlir")):
        metadata = protos.decode_either(protos.TPUCompileMetadataProto, op.attributes.get("metadata", ""))
        if metadata is not None:
            own = _executes_of(op, executes, final.record)
            parts = text(_ONLY_NAMES), _cores(metadata, own, final_number), _tensors(metadata)
            sections += section(f"Device program {number}", *parts, is_closed=number >= PROGRAMS_OPEN)
    return sections


def _executes_of(compile_op: OpRecord, executes: list[OpRecord], module: OpRecord) -> list[tuple[int, OpRecord]]:
    """The execute ops that take one of the compile op's keys, each with the key's core."""
    cores = {value.id: core for core, value in enumerate(compile_op.results[1:])}
    for holder in reversed(list(module.walk("tf_executor.island", "tf_device.launch"))):
        passed = zip(holder.body.ops[-1].operands, holder.results, strict=False)
        cores |= {outer.id: cores[inner.id] for inner, outer in passed if inner.id in cores}
    return [(cores[op.operands[-1].id], op) for op in executes if op.operands[-1].id in cores]


def _cores(metadata: Any, executes: list[tuple[int, OpRecord]], stage: int) -> Part | None:
    by_core: dict[int, list[OpRecord]] = {}
    for core, op in executes:
        by_core.setdefault(core, []).append(op)

    def cell(core: int, replica: int) -> Cell:
        ops = by_core.get(core, [])
        device = ops[replica].attributes.get("device", "") if replica < len(ops) else ""
        name = (
            str(device)
            .removeprefix("/job:localhost/replica:0")
            .removeprefix("/task:0")
            .replace("/device:", " ")
            .strip()
        )
        return link(name, op=ops[replica].id, stage=stage) if name else "not placed yet"

    cores, replicas = range(metadata.num_cores_per_replica), range(metadata.num_replicas)
    rows = [[f"replica {replica}", *(cell(core, replica) for core in cores)] for replica in replicas]
    return table(rows, ["", *(f"core {core}" for core in cores)], at_first=2 * LONGEST_RUN)


def _tensors(metadata: Any) -> Part | None:
    is_replicated = metadata.num_replicas > 1
    sharing = {True: "the same in each", False: "its own in each"}
    arguments = [
        (code(metadata_type(arg)), _split(arg.sharding), sharing[arg.is_same_data_across_replicas] * is_replicated)
        for arg in metadata.args
    ]
    results = [("", _split(result.sharding), "") for result in metadata.retvals]
    rows = [*_numbered("argument", arguments), *_numbered("result", results)]
    return table(rows, ["tensor", "type", "among cores", "among replicas" * is_replicated])


def _numbered(kind: str, tensors: Sequence[tuple[Cell, Cell, Cell]]) -> Iterator[Sequence[Cell]]:
    """A long run of tensors that are placed alike is one row, so that the exceptions show."""
    for placement, group in groupby(enumerate(tensors), key=lambda tensor: tensor[1][1:]):
        run = list(group)
        if len(run) > LONGEST_RUN:
            types = table([(str(number), tensor[0]) for number, tensor in run if tensor[0]], at_first=0)
            yield f"{kind}s {run[0][0]} to {run[-1][0]}", types or "", *placement
        else:
            yield from ((f"{kind} {number}", *tensor) for number, tensor in run)


def _split(sharding: Any) -> Cell:
    if sharding.type == protos.OpSharding.MAXIMAL:
        return f"on core {next(iter(sharding.tile_assignment_devices), 0)}"
    dimensions, cores = list(sharding.tile_assignment_dimensions), protos.sharding_devices(sharding)
    is_tiled = sharding.type == protos.OpSharding.OTHER and not sharding.last_tile_dims
    if not is_tiled or not 0 < len(cores) == np.prod(dimensions) <= MOST_TILES:
        return "whole on each" if sharding.type == protos.OpSharding.REPLICATED else protos.sharding_text(sharding)
    copies = dimensions.pop() if sharding.replicate_on_last_tile_dim and dimensions else 1
    held = np.reshape(cores, (*dimensions, copies))
    tiles = [(str(list(place)), f"core {', '.join(map(str, held[place]))}") for place in np.ndindex(*dimensions)]
    splits = [f"dimension {axis} in {count}" for axis, count in enumerate(dimensions) if count > 1]
    # A matrix is drawn as it is written. Of more dimensions, the last one that is split goes across.
    across = [count for count in dimensions if count > 1 or len(dimensions) <= 2]
    return {"kind": "tiling", "caption": ", ".join(splits) or "whole", "tiles": tiles, "width": (across or [1])[-1]}


def _tally(stage: Stage, index: Index) -> Part | None:
    tallies: dict[str, Counter[str]] = defaultdict(Counter)
    alike: dict[tuple[int, str, Dictionary], list[OpRecord]] = defaultdict(list)
    for op in index.ops.values():
        if not (op.regions or op.name.startswith(("tf_executor.", "func.", "tf_device.return"))):
            around = index.parents[op.id]
            # An island that says nothing leaves its op where the graph's other ops are.
            if around.name == Island.NAME and around.attributes is EMPTY:
                around = index.parents[around.id]
            alike[around.id, op.name, op.attributes].append(op)
    for op, *others in alike.values():
        device = next((d for holder in (op, *index.ancestors(op)) if (d := holder.attributes.get("device"))), None)
        tally = tallies[str(device or side_of(op, index, stage))]
        tally[op.name.partition(".")[2]] += 1 + len(others)
    rows = [
        (device, f"{tally.total():,}", column((f"{n:,} {name}" for name, n in tally.most_common()), KINDS_AT_FIRST))
        for device, tally in sorted(tallies.items())
    ]
    return table(rows, ("where", "ops", "by kind"))


def _timeline(result: Result) -> Part | None:
    if not result.timeline:
        return None
    lanes = []
    for name in dict.fromkeys(
        sorted((event.lane for event in result.timeline), key=lambda lane: not lane.startswith("host"))
    ):
        events = sorted((event for event in result.timeline if event.lane == name), key=lambda e: e.start - e.end)
        spans = [{"label": e.label, "start": e.start, "end": e.end, "op": e.op_id} for e in events]
        lanes.append({"name": name, "side": "host" if name.startswith("host") else "device", "spans": spans})
    return {"kind": "timeline", "lanes": lanes, "seconds": max(event.end for event in result.timeline)}
