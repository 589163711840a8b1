"""Reading what XLA writes about a compilation: its passes and its buffers."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from workbench.dialects.hlo import ELIDED
from workbench.files import decode, read_bytes, without_compression
from workbench.ir import WorkbenchError
from workbench.xla.hlo.protos import text_of_serialized
from workbench.xla.hlo.reading import Text
from workbench.xla.targets.schedule import Schedule

_TEXT, _PROTO = ".txt", ".hlo.pb"
_MODULE = re.compile(r".*?module_[0-9]+(?=\.)")
"""XLA may put a time in front."""
_PASS_FILE = re.compile(
    r".*\.(?P<number>[0-9]{4,})\.(?P<pipeline>[^.]+)(?:\.after_(?P<finished>[^.]+))?(?:\.before_(?P<upcoming>[^.]+))?"
)
_INPUT, _OPTIMIZED = ".before_optimizations", "after_optimizations"
_INSIDE_PARTITIONER = "spmd-cleanup"
"""A pipeline that `spmd-partitioning` runs. As stages, its passes would get the credit for the collectives."""
_ALLOCATION = re.compile(r"^allocation [0-9]+: size ([0-9]+)(.*)\n((?: .*\n)*)", re.MULTILINE)
_VALUE = re.compile(r"value: <[0-9]+ ([\w.-]+).*?> \(size=([0-9]+),.*?\): (\w+\[.*?\])")


class Value(NamedTuple):
    size: int
    shape: str
    instruction: str


class Dump:
    """The files of one module in a folder that `xla_dump_to` named."""

    def __init__(self, files: Sequence[Path]) -> None:
        self.files = files
        self._by_name = {without_compression(file).name: file for file in files}
        suffixes = (_TEXT, _PROTO)
        self._stems = sorted(
            {name.removesuffix(end) for name in self._by_name for end in suffixes if name.endswith(end)}
        )

    @staticmethod
    def all_in(folder: Path) -> list[Dump]:
        """Return the dump of each module that has any HLO in `folder`, in the order in which they were compiled."""
        modules: dict[str, list[Path]] = {}
        for file in sorted(folder.glob("*module_*")):
            if (module := _MODULE.match(file.name)) and without_compression(file).name.endswith((_TEXT, _PROTO)):
                modules.setdefault(module[0], []).append(file)
        dumps = [Dump([file for file in files if file.is_file()]) for files in modules.values()]
        return [dump for dump in dumps if dump._pass_files() or dump._stem(_INPUT) or dump._stem(_OPTIMIZED)]

    @property
    def name(self) -> str:
        """Such as `module_0003.jit_step`."""
        return ".".join(self._stems[0].split(".")[:2])

    def passes(self) -> list[tuple[str, Text]]:
        """Return the input, and each text that differs from the one before it, with the pass that made it."""
        files = self._pass_files()
        stages = [("input", self._hlo(stem))] if (stem := self._stem(_INPUT)) else []
        for file, author in zip(files, _authors(files), strict=True):
            text = self._hlo(file[0])
            if not stages or text.hlo != stages[-1][1].hlo:
                stages.append((author, text))
        return stages

    def optimized(self) -> Text:
        """Return the HLO after all passes; its text is empty if the compiler did not get there."""
        return self._hlo(stem) if (stem := self._stem(_OPTIMIZED)) else Text("")

    def _pass_files(self) -> list[re.Match[str]]:
        stems = (stem for stem in self._stems if _OPTIMIZED not in stem and not stem.endswith(_INPUT))
        files = (file for file in map(_PASS_FILE.fullmatch, stems) if file and file["pipeline"] != _INSIDE_PARTITIONER)
        return sorted(files, key=lambda file: int(file["number"]))

    def _stem(self, ending: str) -> str | None:
        return next((stem for stem in self._stems if stem.endswith(ending)), None)

    def _hlo(self, stem: str) -> Text:
        """A proto has the constants that a text may have lost."""
        file, proto = self._by_name.get(stem + _TEXT), self._by_name.get(stem + _PROTO)
        text = Text(decode(read_bytes(file), file), str(file)) if file else Text(ELIDED)
        if proto is None or ELIDED not in text.hlo:
            return text
        if (whole := text_of_serialized(read_bytes(proto), str(proto))) is None:
            raise WorkbenchError(f"{proto} is not an HloProto; is it cut short?")
        if file:  # Only the text's header has the numbers of replicas and cores.
            whole = text.hlo.partition("\n")[0] + "\n" + whole.partition("\n")[2]
        return Text(whole, str(proto))

    def memory(self) -> Counter[str]:
        """Bytes of `arguments`, `outputs` and `temporaries`."""
        sizes: Counter[str] = Counter()
        for size, notes, _ in self._allocations():
            role = "arguments" if ", parameter " in notes else "outputs" if "live-out" in notes else "temporaries"
            sizes[role] += int(size)
        return sizes

    def values(self) -> list[Value]:
        """What is kept in main memory, largest first."""
        found = (match for *_, listing in self._allocations() for match in _VALUE.findall(listing))
        return sorted((Value(int(size), shape, name) for name, size, shape in found), key=lambda value: -value.size)

    def schedule(self) -> Schedule:
        """Return the order of the instructions, and when each buffer in main memory is live."""
        reports = (self._report(name) for name in ("live-range", "buffer-assignment"))
        return Schedule.read(self._allocations(), "".join(report.partition("HloLiveRange")[2] for report in reports))

    def _report(self, name: str) -> str:
        file = self._by_name.get(f"{self._stem(f'{_OPTIMIZED}-{name}')}{_TEXT}")
        return decode(read_bytes(file)) if file else ""

    def _allocations(self) -> Iterator[tuple[str, str, str]]:
        # A color is another memory: vector or scalar registers, or the host's.
        for size, notes, listing in _ALLOCATION.findall(self._report("buffer-assignment")):
            if not re.search("color [1-9]|thread-local", notes):
                yield size, notes, listing


def _authors(files: Sequence[re.Match[str]]) -> list[str]:
    """Which pass wrote each file. An idle pass writes none, so the one that a file announces may not be the next."""
    authors, finishing = [], None
    for file in reversed(files):
        if not (file["finished"] and file["upcoming"]):  # A step inside the pass that finishes next.
            authors.append(finishing or file["pipeline"])
        elif file["finished"] == "pipeline-start":  # What changed since the last file was not reported by any pass.
            finishing = None
            authors.append(f"before-{file['pipeline']}")
        else:
            finishing = file["finished"]
            authors.append(finishing)
    return authors[::-1]
