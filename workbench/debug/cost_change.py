"""What did a change do to the cost?"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from workbench.debug.cost import Cost
from workbench.debug.tables import Finding, Table
from workbench.debug.units import MOST_ROWS, top_rows
from workbench.wording import spell_bytes


@dataclass(frozen=True, repr=False)
class CostChange(Finding):
    """The costs of two traces. `flops`, `bytes` and `peak_bytes` are the second's less the first's."""

    ours: Cost
    theirs: Cost

    @property
    def flops(self) -> int:
        return self.theirs.flops - self.ours.flops

    @property
    def bytes(self) -> int:
        return self.theirs.bytes - self.ours.bytes

    @property
    def peak_bytes(self) -> int:
        return self.theirs.peak_bytes - self.ours.peak_bytes

    def parts(self) -> Sequence[str | Table]:
        both = self.ours, self.theirs
        sent = [sum(one.bytes for one in cost.collectives) for cost in both]
        totals = [
            _row("FLOPs", [cost.flops for cost in both], "{:,}".format),
            _row("transcendentals", [cost.transcendentals for cost in both], "{:,}".format),
            _row("bytes accessed", [cost.bytes for cost in both], spell_bytes),
            _row("peak memory", [cost.peak_bytes for cost in both], spell_bytes),
            *[_row("into collectives", sent, spell_bytes)] * any(sent),
        ]
        # The traces have no op in common, and an edit moves lines, so ops are paired by kind.
        flops, moved = Counter[str](), Counter[str]()
        for sign, cost in zip((-1, 1), both, strict=True):
            for row in cost.by_op:
                flops[row.op.name] += sign * row.flops
                moved[row.op.name] += sign * row.bytes
        kinds = sorted(flops, key=lambda kind: (-abs(flops[kind]), -abs(moved[kind])))
        changed = [
            (kind, f"{flops[kind]:+,}", "+" * (moved[kind] >= 0) + spell_bytes(moved[kind]))
            for kind in kinds
            if flops[kind] or moved[kind]
        ]
        return [
            f"the cost, by {' and '.join(dict.fromkeys(cost.scope for cost in both))}",
            Table(("", "first", "second", "change"), totals),
            *(f"not counted: {what}" for what in dict.fromkeys(what for cost in both for what in cost.not_counted)),
            *top_rows("Changes by kind of op", ("op", "FLOPs", "accessed"), changed, MOST_ROWS),
        ]


def _row(title: str, figures: Sequence[int], spell: Callable[[int], str]) -> tuple[str, ...]:
    first, second = figures
    change = "none" if first == second else f"{second / first - 1:+.1%}" if first else "new"
    return title, spell(first), spell(second), change
