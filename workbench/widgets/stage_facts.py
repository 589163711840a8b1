"""What the inspector says with nothing selected: what the pass is for, what it did here, and what the stage holds."""

from __future__ import annotations

from collections import Counter

from workbench.ir import OpRecord
from workbench.passes import Pass
from workbench.passes.options import option_fields, spell_option
from workbench.stages import Diff, Stage
from workbench.stages.editing import SwitchedOff
from workbench.widgets.listing import Listing
from workbench.widgets.parts import Cell, Part, code, link, section, table, text
from workbench.wording import counted

MOST_KINDS = 12
_KEYS = [
    ("← →", "previous and next stage"),
    ("n p", "next and previous change"),
    ("1 2 3 4", "the views"),
    ("/", "search"),
    ("r i f", "list of stages, inspector, full screen"),
]


def describe_stage(stage: Stage, listing: Listing, failure: str = "") -> Part:
    pass_ = stage.pass_
    subtitle = "Switched off" if isinstance(pass_, SwitchedOff) else "Click an op to inspect it"
    pass_ = pass_.original if isinstance(pass_, SwitchedOff) else pass_
    sections = section("How it failed", text(failure)) + (_purpose(pass_) if pass_ else [])
    if stage.before:
        sections += section("Ops that it touched here", *_touched(stage.diff))
        sections += section("Remarks", table([[str(diagnostic)] for diagnostic in stage.diagnostics]))
    if pass_ and (example := pass_.example()) and example.before != example.after:
        sections += section("Example: before", code(example.before)) + section("Example: after", code(example.after))
    if pass_ is None:
        sections += _functions(stage) + _census(listing)
    if stage.previous is None:
        sections += section("Keys", table(_KEYS))
    return {"title": stage.name, "subtitle": subtitle, "sections": sections}


def _purpose(pass_: Pass) -> list[Part]:
    paragraphs = [text(" ".join(lines.replace("`", "").split())) for lines in pass_.description().split("\n\n")]
    options = [(name, spell_option(getattr(pass_, f.name))) for name, f in option_fields(type(pass_)).items()]
    return section("What it does", *paragraphs, table([row for row in options if row[1]]))


def _touched(diff: Diff) -> list[Part | None]:
    """Return the kinds of op that the pass touched, each with a link to its first."""
    changed = {op_id: after for op_id, (_, after) in diff.changed.items()}
    rows: list[tuple[int, str, OpRecord]] = []
    for verb, ops in ("added", diff.added), ("removed", diff.removed), ("changed", changed), ("moved", diff.moved):
        first = {op.name: op for op in reversed(ops.values())}
        rows += [(count, verb, first[name]) for name, count in Counter(op.name for op in ops.values()).most_common()]
    cells = [(verb, f"{count:,}", link(op.name, op=op.id)) for count, verb, op in rows]
    return [table(cells, at_first=MOST_KINDS) or text("None.")]


def _functions(stage: Stage) -> list[Part]:
    functions = [op for op in stage.record.children if op.name == "func.func"]
    rows = [[link(f"@{op.attributes.get('sym_name')}", op=op.id)] for op in functions]
    return section("Functions", table(rows), is_closed=len(functions) > MOST_KINDS)


def _census(listing: Listing) -> list[Part]:
    """The commonest kinds of op, each with a link to its first."""
    kinds = sorted(listing.rows_by_kind().items(), key=lambda kind: -len(kind[1]))
    rows: list[tuple[Cell, Cell]] = [
        (f"{len(found):,}", link(name, op=first) if (first := listing.op_at(found[0])) else name)
        for name, found in kinds
    ]
    return section(counted(sum(len(found) for _, found in kinds), "op"), table(rows, at_first=MOST_KINDS))
