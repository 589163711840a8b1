"""Where a program came from, which decides what it may do."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from workbench.ir.errors import WorkbenchError
from workbench.ir.locations import UNKNOWN, Location


class Provenance(NamedTuple):
    """What an importer knows of a program's source. The default describes the user's own code."""

    trusted: bool = True
    """Whether the program may write files, read any file, use the network and call Python."""
    directory: Path | None = None
    """The one directory in which an untrusted program may read files."""
    refusal: str = ""
    """Why it must not run even if its module is harmless: what an initializer that was left out would have done."""
    files: tuple[Path, ...] = ()
    """The files that it was loaded from, which no output may replace."""
    source_lines: Mapping[tuple[str, int], str] = {}
    """By file and line number, the Python that built its ops. No other line that a location names is ever read."""
    origins: tuple[object, ...] = ()
    """The objects of this process that it was made from, which keep its Python callbacks and its tables alive."""
    queued: Mapping[Any, Any] = {}
    """What waited in the queues of infeed and outfeed when it was first called. Each run starts with that."""

    def including(self, other: "Provenance") -> "Provenance":
        """Return the provenance of a program with parts from both. It is trusted only if both are."""
        directories = {part.directory for part in (self, other) if not part.trusted}
        return Provenance(
            self.trusted and other.trusted,
            directories.pop() if len(directories) == 1 else None,
            self.refusal or other.refusal,
            tuple(dict.fromkeys(self.files + other.files)),
            {**other.source_lines, **self.source_lines},
            tuple({id(origin): origin for origin in self.origins + other.origins}.values()),
            {**other.queued, **self.queued},
        )


class UntrustedError(WorkbenchError):
    """A program from a file would do something that only a trusted one may."""

    def __init__(self, refusal: str, location: Location = UNKNOWN, op_id: int | None = None) -> None:
        super().__init__(f"{refusal}, so this program from a file is not run", location, op_id)
        self.note("if you trust the file, load it with trusted=True, or --trusted on the command line")
