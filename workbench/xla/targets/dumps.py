"""Reading what XLA writes about a compilation: its passes, its buffers and its instructions."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from workbench.files import decode

_PASS_FILE = re.compile(
    r".*\.[0-9]{4,}\.(?P<pipeline>[^.]+)(?:\.after_(?P<finished>[^.]+))?(?:\.before_(?P<upcoming>[^.]+))?\.txt"
)
_COMPUTATION = re.compile(r"(?:ENTRY )?%?([\w.-]+) \(.*\{$")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%?([\w.-]+) = ")
_OP_NAME = re.compile(r'[ {]op_name="((?:[^"\\]|\\.)*)"')
_FUSED = re.compile(r", kind=k\w+, calls=%?([\w.-]+)")
_ALLOCATION = re.compile(r"^allocation [0-9]+: size ([0-9]+)(.*)\n((?: .*\n)*)", re.MULTILINE)
_VALUE = re.compile(r"value: <[0-9]+ ([\w.-]+).*?> \(size=([0-9]+),.*?\): (\w+\[.*?\])")


class Value(NamedTuple):
    size: int
    shape: str
    instruction: str


class Dump:
    """The files of one module in a folder that `xla_dump_to` named."""

    def __init__(self, folder: Path) -> None:
        files = sorted(folder.glob("module_*.txt"))
        # Later modules are helpers that the compiler makes for itself.
        self._files = [file for file in files if file.name.partition(".")[0] == files[0].name.partition(".")[0]]

    def read(self, kind: str) -> str:
        return next((decode(file.read_bytes()) for file in self._files if file.name.endswith(f".{kind}.txt")), "")

    def passes(self) -> list[tuple[str, str]]:
        """The input, and each text that differs from the one before it, with the pass that made it."""
        files = {file: parts for file in self._files if (parts := _PASS_FILE.fullmatch(file.name))}
        stages = [("input", self.read("before_optimizations"))]
        for file, author in zip(files, _authors(list(files.values())), strict=True):
            if (text := decode(file.read_bytes())) != stages[-1][1]:
                stages.append((author, text))
        return stages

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

    def _allocations(self) -> Iterator[tuple[str, str, str]]:
        # A color is another memory: vector or scalar registers, or the host's.
        for size, notes, listing in _ALLOCATION.findall(self.read("after_optimizations-buffer-assignment")):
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


def op_names(hlo: str) -> tuple[dict[str, str], list[str]]:
    """For each instruction, its `op_name` and those of all that is fused into it; and the outermost fusions."""
    names: dict[str, str] = {}
    members: dict[str, list[str]] = {}
    fusions: dict[str, None] = {}
    current: list[str] = []
    for line in hlo.splitlines():
        if header := _COMPUTATION.match(line):
            current = members[header[1]] = []
        elif defined := _INSTRUCTION.match(line):
            parts = _OP_NAME.findall(line)
            if fused := _FUSED.search(line):  # A computation is printed before its callers.
                inside = members.get(fused[1], [])
                parts = [*(names[member] for member in inside), *parts]
                for member in inside:
                    fusions.pop(member, None)
                fusions[defined[1]] = None
            names[defined[1]] = " ".join(parts)
            current.append(defined[1])
    return names, list(fusions)
