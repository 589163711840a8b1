"""The errors that bad input raises, and the diagnostics that they are made of."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from workbench.ir.locations import UNKNOWN, Location, node_name, source_position
from workbench.ir.strings import quote

if TYPE_CHECKING:
    from workbench.ir.core import Op

Severity = Literal["error", "warning", "remark", "note"]


@dataclass(frozen=True)
class Diagnostic:
    """A message about a place, printed as `FILE:LINE:COL: severity: message`."""

    severity: Severity
    message: str
    location: Location = UNKNOWN

    def __str__(self) -> str:
        position = source_position(self.location)
        name = None if position else node_name(self.location)
        place = f"{position}: " if position else f"loc({quote(name)}): " if name else ""
        return f"{place}{self.severity}: {self.message}"


class WorkbenchError(Exception):
    """Something is wrong with a program, its inputs or a request; the message says where and why."""

    def __init__(self, message: str, location: Location = UNKNOWN, op_id: int | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.location = location
        self.op_id = op_id
        self.notes: list[Diagnostic] = []

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return [Diagnostic("error", self.message, self.location), *self.notes]

    def note(self, message: str, about: Op | None = None) -> WorkbenchError:
        """Add a line of context and return the error, for `raise op.error(...).note(...)`."""
        self.notes.append(Diagnostic("note", message, about.location if about else UNKNOWN))
        return self

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of a traceback through our own frames.
        return str(self).splitlines()


class UnsupportedError(WorkbenchError):
    """The program may be sound, but the workbench cannot run or compile it."""


class InvalidArgumentError(WorkbenchError):
    """An op refuses the operands or attributes that it is given, as TensorFlow's kernel would."""


class KernelError(WorkbenchError):
    """A kernel broke in a way that says nothing about its operands: the fault is the kernel's."""


class UnknownSyntaxError(WorkbenchError):
    """The text spells an op in a custom syntax that no registered dialect reads."""

    def __init__(self, op_name: str, location: Location) -> None:
        super().__init__(f"unknown op '{op_name}'; only its generic form, in quotes, can be read", location)
        self.op_name = op_name
