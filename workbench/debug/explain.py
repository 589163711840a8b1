"""What happened to an op, and why it is where it is."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from workbench.debug.tables import Finding, Table
from workbench.dialects.hlo import instruction_name
from workbench.ir import Op, OpRecord, WorkbenchError
from workbench.ir.locations import short_node_name, spell_place
from workbench.stages import Compilation, Stage
from workbench.stages.index import Index
from workbench.stages.lineage import Event, history
from workbench.wording import listed

OpKey = Op | OpRecord | int | str
"""An op from any stage, its id, or the name of an op, a graph node or an HLO instruction: the first that has it."""

_VERBS = {"input": "has", "copied": "has a copy of", "noted": "decided on", "exported": "exported as"}
_PLACING_PACKAGES = ("workbench.passes.clustering.", "workbench.passes.outside_compilation.")
_CLUSTER_MARKS = ("_tpu_replicate", "_replication_info")


def find_op(compilation: Compilation, key: OpKey, stages: Iterable[Stage] | None = None) -> tuple[Stage, OpRecord]:
    """The first stage that has the op, and its record there."""

    if not isinstance(key, OpKey):
        raise WorkbenchError(f"expected an op, its id or its name, not a {type(key).__name__}")

    def matches(op: OpRecord) -> bool:
        if not isinstance(key, str):
            return op.id == (key if isinstance(key, int) else key.id)
        return key in (op.name, instruction_name(op)) or (not op.name.startswith("tf_executor.") and _node(op) == key)

    def every_stage() -> Iterable[Stage]:
        yield from compilation.stages
        yield from compilation.all_stages[len(compilation.stages) :]

    for stage in every_stage() if stages is None else stages:
        if not (stages is None and stage.is_idle):
            for op in filter(matches, stage.record.walk()):
                return stage, op
    raise WorkbenchError(f"the trace has no op {key!r}" if stages is None else f"that stage has no op {key!r}")


def _node(op: OpRecord) -> str:
    return short_node_name(op.location)


def describe(op: OpRecord) -> str:
    """The op's name, its node's, and its place in the source."""
    return spell_place(f"{op.name} %{name}" if (name := instruction_name(op)) else op.name, op.location)


@dataclass(frozen=True, repr=False)
class History(Finding):
    op: OpRecord
    events: Sequence[Event]

    def by_stage(self) -> dict[Stage, list[Event]]:
        groups: dict[Stage, list[Event]] = {}
        for event in self.events:
            groups.setdefault(event.stage, []).append(event)
        return groups

    def parts(self) -> Sequence[str | Table]:
        rows = [(stage.name, told(events), reasons_given(events)) for stage, events in self.by_stage().items()]
        return [describe(self.op), Table(("stage", "what happened", "why" * any(row[2] for row in rows)), rows)]


def told(events: Sequence[Event]) -> str:
    """One stage's events in a line, such as `erased tf.Relu; made stablehlo.maximum`."""
    names: dict[tuple[str, str], dict[str, None]] = {}
    for event in events:
        names.setdefault((event.what, event.destination), {})[event.op_name] = None
    return "; ".join(
        f"{_VERBS.get(what, what)} {listed(ops)}" + (f" into {destination}" if destination else "")
        for (what, destination), ops in names.items()
    )


def reasons_given(events: Sequence[Event]) -> str:
    return "; ".join(dict.fromkeys(reason for event in events for reason in event.reasons))


def history_of(compilation: Compilation, key: OpKey) -> History:
    stage, op = find_op(compilation, key)
    return History(op, history(op.id, stage, compilation.all_stages))


@dataclass(frozen=True, repr=False)
class Placement(Finding):
    op: OpRecord
    side: str
    """"device", "host", or "erased" if nothing of the op is left."""
    reasons: Sequence[tuple[str, str]]
    """A pass's name, and what it recorded when it decided on the side. `history` has every other remark."""
    kernel: str = ""
    """For an op on the host, whose kernel runs it."""

    def parts(self) -> Sequence[str | Table]:
        verdict = "is erased" if self.side == "erased" else f"runs on the {self.side}"
        verdict += f", in {self.kernel}" * bool(self.kernel)
        return [f"{describe(self.op)} {verdict}", *(f"  {name}: {reason}" for name, reason in self.reasons)]


def placement_of(compilation: Compilation, key: OpKey) -> Placement:
    story = history_of(compilation, key)
    final = compilation.stages[-1]
    index = Index(final.record)
    family = dict.fromkeys([story.op.id, *(event.op_id for event in story.events)])
    embedded = [record for stage in compilation.stages for record in stage.journal.embedded.values()]
    compiled = [op for record in embedded for op in record.walk() if not family.keys().isdisjoint((op.id, *op.origins))]
    survivors = [index.ops[op_id] for op_id in family if op_id in index.ops]
    if alike := [op for op in survivors if op.name == story.op.name]:
        side = side_of(alike[0], index, None)
    else:
        side = "device" if compiled else side_of(survivors[0], index, None) if survivors else "erased"
    decisive = [event for event in story.events if _may_place(event.stage) or (side == event.what == "erased")]
    reasons = list(dict.fromkeys((event.stage.name, reason) for event in decisive for reason in event.reasons))
    if not reasons and side != "erased" and story.op.name.startswith("tf."):
        cluster = next((story.op.attributes[mark] for mark in _CLUSTER_MARKS if mark in story.op.attributes), None)
        if cluster and side == "device":
            reasons = [("input", f"the program puts it in the TPU computation '{cluster}'")]
        elif not cluster and side == "host" and any(compilation.first.record.walk("tf.TPUReplicateMetadata")):
            reasons = [("input", "the program has it outside every TPU computation")]
    return Placement(story.op, side, reasons, _whose_kernel(final, alike[0]) if side == "host" and alike else "")


def _whose_kernel(stage: Stage, record: OpRecord) -> str:
    from workbench.runtime.support import whose_kernel

    return whose_kernel(next(op for op in stage.module.walk(record.name) if op.id == record.id))


def _may_place(stage: Stage) -> bool:
    """Whether the stage's pass decides between host and device. A pass of the user's own may."""
    home = type(stage.pass_).__module__
    return home.startswith(_PLACING_PACKAGES) or not home.startswith("workbench.passes.")


def side_of(op: OpRecord, index: Index, stage: Stage | None) -> str:
    """Return where the IR around `op` says that it runs: "device", "host", or "host and device".

    An op that nothing around it places runs where its function is called.
    """
    side = _side_or_function(op, index)
    if isinstance(side, str):
        return side
    if index not in _function_sides:
        _function_sides[index] = _sides_of_functions(index, stage)
    sides = _function_sides[index].get(side.id) if side else None
    return " and ".join(sorted(sides, reverse=True)) if sides else "device" if stage and stage.site else "host"


_function_sides: WeakKeyDictionary[Index, dict[int, set[str]]] = WeakKeyDictionary()


def _side_or_function(op: OpRecord, index: Index) -> str | OpRecord | None:
    """Return the side that `op` or an op around it names, or else the function that it is in."""
    for holder in (op, *index.ancestors(op)):
        attributes = holder.attributes
        if attributes.get("_xla_outside_compilation"):
            return "host"
        if device := attributes.get("device"):
            return "device" if "TPU:" in str(device) or "_CORE" in str(device) else "host"
        is_marked = any(attributes.get(mark) for mark in _CLUSTER_MARKS)
        if is_marked or holder.name.startswith(("tf_device.cluster", "tf.TPUExecute", "stablehlo.", "hlo.")):
            return "device"
        if holder.name == "func.func":
            return holder
    return None


def _sides_of_functions(index: Index, stage: Stage | None) -> dict[int, set[str]]:
    """Return, by the id of each function, the sides that call it, directly or not."""
    functions = {op.attributes.get("sym_name"): op.id for op in index.ops.values() if op.name == "func.func"}
    callees: dict[str | int, set[int]] = {}
    for op in index.ops.values() if len(functions) > 1 else ():
        if named := [functions[name] for name in op.attributes.symbols if name in functions]:
            caller = "device" if op.name == "tf_device.cluster_func" else _side_or_function(op, index) or "host"
            callees.setdefault(caller if isinstance(caller, str) else caller.id, set()).update(named)
    for uncalled in set(functions.values()).difference(*callees.values()):
        is_compiled = stage is not None and (stage.site is not None or uncalled in stage.embedded_functions)
        callees.setdefault("device" if is_compiled else "host", set()).add(uncalled)
    sides: dict[int, set[str]] = {function: set() for function in functions.values()}
    for side in "host", "device":
        reached = list(callees.get(side, ()))
        for function in reached:
            if side not in sides[function]:
                sides[function].add(side)
                reached += callees.get(function, ())
    return sides
