"""What is kept when a pass fails."""

from __future__ import annotations

import shlex
import traceback
from collections.abc import Sequence
from pathlib import Path

from workbench.ir import UNKNOWN, Diagnostic, Op, WorkbenchError
from workbench.stages.stage import Stage

_PACKAGE = Path(__file__).parents[1]


class PassError(WorkbenchError):
    """A pass refused its input, raised, or left invalid IR."""

    def __init__(self, cause: Exception, broken: Stage) -> None:
        self.broken = broken
        """The module as the pass left it."""
        self.__cause__ = cause
        if isinstance(cause, WorkbenchError):
            super().__init__(cause.message, cause.location, cause.op_id)
            self.notes += cause.notes
        else:
            op = op_at_hand(cause)
            message = f"{type(cause).__name__}: {cause}" + (f", at a '{op.name}' op" if op else "")
            super().__init__(message, op.location if op else UNKNOWN, op.id if op else None)
        frame = _blamed_frame(cause)
        place = f", at {frame.filename}:{frame.lineno}: {frame.line}" if frame else ""
        whose = "TensorFlow's" if broken.compiler == "tensorflow" else "the"
        self.notes.append(Diagnostic("note", f"in {whose} pass {broken.name}{place}"))
        self.notes.append(Diagnostic("note", f"to reproduce, give the text `error.input` to: {self.command}"))

    def offer_reproducer(self, printing_input: Sequence[str]) -> None:
        """Say how to repeat the failure, given the command that prints the pass's input."""
        self.notes[-1] = Diagnostic("note", f"to reproduce: {shlex.join(printing_input)} | {self.command}")

    @property
    def input(self) -> str:
        """The text that reproduces the failure, when `command` reads it."""
        assert self.broken.before is not None
        return self.broken.before.text(locations=True)

    @property
    def command(self) -> str | None:
        return self.broken.command


def op_at_hand(cause: Exception) -> Op | None:
    """The op that the innermost frame with one had in a local variable."""
    for frame, _ in reversed(list(traceback.walk_tb(cause.__traceback__))):
        if ops := [value for value in frame.f_locals.values() if isinstance(value, Op)]:
            return ops[-1]
    return None


def _blamed_frame(cause: Exception) -> traceback.FrameSummary | None:
    """The user's own line if the pass is theirs; ours only if we crashed rather than refused."""
    frames = traceback.extract_tb(cause.__traceback__)
    theirs = [f for f in frames if not Path(f.filename).is_relative_to(_PACKAGE) and "site-packages" not in f.filename]
    candidates = [frame for frame in theirs if not frame.filename.endswith("contextlib.py")]
    if not candidates and not isinstance(cause, WorkbenchError):
        candidates = [frame for frame in frames if Path(frame.filename).is_relative_to(_PACKAGE)]
    return candidates[-1] if candidates else None
