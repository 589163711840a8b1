"""What the inspector says with nothing selected: what the pass is for, what it did here, and what the stage holds."""

from __future__ import annotations

from workbench.passes import Pass
from workbench.passes.options import option_fields, spell_option
from workbench.stages import BaseStage, Stage
from workbench.widgets.listing import Listing
from workbench.widgets.parts import MOST_ROWS, Cell, Part, code, link, section, table, text

MOST_KINDS = 12
_KEYS = [
    ("← →", "previous and next stage"),
    ("n p", "next and previous change"),
    ("1 2 3 4", "the views"),
    ("/", "search"),
    ("i f", "inspector, full screen"),
]


def describe_stage(stage: BaseStage, listing: Listing) -> Part:
    pass_ = stage.pass_ if isinstance(stage, Stage) else None
    sections = _purpose(pass_) if pass_ else []
    if isinstance(stage, Stage) and stage.before:
        sections += section("Here", table([line.split(": ", 1) for line in repr(stage.diff).splitlines()]))
        sections += section("Remarks", *(text(str(diagnostic)) for diagnostic in stage.diagnostics[:MOST_ROWS]))
    if pass_ and (example := pass_.example()) and example.before != example.after:
        sections += section("Example: before", code(example.before)) + section("Example: after", code(example.after))
    if pass_ is None:
        sections += _functions(stage) + _census(listing)
    if stage.previous is None:
        sections += section("Keys", table(_KEYS))
    return {"title": stage.name, "subtitle": "Click an op to inspect it", "sections": sections}


def _purpose(pass_: Pass) -> list[Part]:
    paragraphs = [text(" ".join(lines.replace("`", "").split())) for lines in pass_.description().split("\n\n")]
    options = [(name, spell_option(getattr(pass_, f.name))[:200]) for name, f in option_fields(type(pass_)).items()]
    return section("What it does", *paragraphs, table([row for row in options if row[1]]))


def _functions(stage: BaseStage) -> list[Part]:
    functions = [op for op in stage.record.children if op.name == "func.func"] if isinstance(stage, Stage) else []
    rows = [[link(f"@{op.attributes.get('sym_name')}", op=op.id)] for op in functions[:MOST_ROWS]]
    return section("Functions", table(rows, total=len(functions)), is_closed=len(functions) > MOST_KINDS)


def _census(listing: Listing) -> list[Part]:
    """The commonest kinds of op, each with a link to its first."""
    kinds = sorted(listing.rows_by_kind().items(), key=lambda kind: -len(kind[1]))
    rows: list[tuple[Cell, Cell]] = [
        (f"{len(found):,}", link(name, op=first) if (first := listing.op_at(found[0])) else name)
        for name, found in kinds[:MOST_KINDS]
    ]
    if others := sum(len(found) for _, found in kinds[MOST_KINDS:]):
        rows.append((f"{others:,}", "others"))
    return section(f"{sum(len(found) for _, found in kinds):,} ops", table(rows))
