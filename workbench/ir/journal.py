"""What a pass did that two snapshots cannot show: which op replaced which, and why."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from workbench.ir.attributes import DeferredString
from workbench.ir.errors import Diagnostic
from workbench.ir.records import OpRecord

if TYPE_CHECKING:
    from workbench.ir.core import Op

Edit = Literal["inserted", "moved", "changed", "erased"]


@dataclass
class Journal:
    """The IR's editing methods write to the journal that is recording. It holds ids, never ops."""

    replaced_by: dict[int, tuple[int, ...]] = field(default_factory=dict)
    """For an op, the ops whose results took over its uses."""

    origins_of_erased: dict[int, tuple[int, ...]] = field(default_factory=dict)
    """An op that a pass makes and erases again is in no snapshot, yet others may be made from it."""

    copied: set[int] = field(default_factory=set)
    """The ops that were cloned."""

    reasons: dict[int, tuple[str, ...]] = field(default_factory=dict)
    """For an op, what was said with `op.explain`."""

    diagnostics: list[Diagnostic] = field(default_factory=list)
    """Remarks and warnings, in order."""

    embedded: dict[str | DeferredString, OpRecord] = field(default_factory=dict)
    """For the text of a module that was put in an attribute, its record: ids survive that way."""

    on_edit: Callable[[Edit, Op], None] | None = None
    """Called after each edit, when the IR may be half rewritten."""

    on_rewrite: Callable[[str, Op], None] | None = None
    """Called with a pattern's name and the op that it matched, after it has applied."""

    @contextmanager
    def recording(self) -> Iterator[Journal]:
        token = _recording.set(self)
        try:
            yield self
        finally:
            _recording.reset(token)


_recording: ContextVar[Journal | None] = ContextVar("journal", default=None)
current_journal = _recording.get
