"""Finding the printed modules in a log of `IR Dump` sections, and in a directory of TensorFlow's dump files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from workbench.files import decode, read_bytes, without_compression
from workbench.importers.log_lines import with_plain_spaces, without_colour, without_line_prefixes
from workbench.ir import FileLocation, WorkbenchError

_HEADER = re.compile(r"(?:-----//|\*\*\*) IR Dump (Before|After) (.*?) ?(?://-----|\*\*\*).*")
_SCOPE = re.compile(r" \('[\w.]+' operation(?:: @(.*))?\)$")
_FLAG = re.compile(r": ([\w-]+)(?:\{.*)?$|: ([\w-]+).* Failed$| \(([\w-]+)\)(?: Failed)?$")
_TOP_OP = re.compile(r'^(?:(?:builtin\.)?module|func(?:\.func)?|"(?:builtin\.module|func\.func)")[ (].*', re.MULTILINE)
_END_AND_ALIASES = re.compile(r"^\}.*(?:\n#[\w.$-]+ = .*)*", re.MULTILINE)
_NOT_AN_ALIAS = re.compile(r"^(?![#!][\w.$-]+ = ).+", re.MULTILINE)
_NOT_IN_A_REGION = re.compile(r"\n(?![ \t}^]|#[\w.$-]+ = ).+")
_REPRODUCER = re.compile(r"\A\{-# external_resources.*")

_NUMBERED_FILE = re.compile(r"(?P<series>.+)\.(?P<number>\d{4,})\.(?P<group>[^.]+)\.(?P<label>.+)")
_BRIDGE_FILE = re.compile(r"(?P<number>\d+)_(?P<series>(?P<group>mlir_bridge))_(?P<label>.+)")
_REPEAT = re.compile(r"_(\d+)$")
# Compiling a device program writes files under several names that share no counter. This is their order.
_DEVICE_SERIES = (
    "compile_graph_setup_before",
    "mlir_bridge",
    "compile_graph_setup_after",
    "compile_mlir_shape_refiner",
    "unknown_graph",
    "build_hlo_tf_after",
)


@dataclass(frozen=True)
class Section:
    """One printed module or function."""

    when: Literal["before", "after", "between"]
    """`between` is a file with no header, which TensorFlow writes around a whole pipeline."""
    name: str
    """The pass's flag, or such a file's label."""
    text: str
    start: FileLocation
    phase: str = ""
    function: str | None = None
    """The function that a function pass ran on, if the header says."""
    has_failed: bool = False

    @property
    def is_function(self) -> bool:
        """Whether the module around the function was left out."""
        return (top := _TOP_OP.search(self.text)) is not None and top[0].lstrip('"').startswith("func")


def sections_of_log(log: str, file: str) -> list[Section]:
    log = with_plain_spaces(log)
    headers = list(_HEADER.finditer(log))
    ends = [header.start() for header in headers[1:]] + [len(log)]
    sections, line, counted = [], 1, 0
    for header, end in zip(headers, ends, strict=False):
        line, counted = line + log.count("\n", counted, header.start()), header.start()
        scope, title = _SCOPE.search(header[2]), _SCOPE.sub("", header[2])
        flag = _FLAG.search(title)
        name = flag[flag.lastindex or 0] if flag else title.removesuffix(" Failed").rpartition("::")[2]
        text, skipped = _trimmed(_without_noise(without_line_prefixes(log[header.end() : end])))
        start = FileLocation(file, line + skipped, 1)
        when: Literal["before", "after"] = "before" if header[1] == "Before" else "after"
        sections.append(Section(when, name, text, start, "", scope and scope[1], " Failed" in title))
    return sections


def _without_noise(text: str) -> str:
    """The first op in `text` with its aliases. Other lines are left blank, so that these keep their numbers."""
    if (top := _TOP_OP.search(text)) is None:
        return ""
    end = _END_AND_ALIASES.search(text, top.end()) if top[0].rstrip().endswith("{") else top
    op = text[top.start() : end.end() if end else None]
    return _NOT_AN_ALIAS.sub("", text[: top.start()]) + _NOT_IN_A_REGION.sub("\n", op)


def _trimmed(text: str) -> tuple[str, int]:
    """`text` without the blank lines around it, and how many came before."""
    rest = text.lstrip()
    return rest.rstrip(), text.count("\n", 0, len(text) - len(rest))


@dataclass(frozen=True)
class _DumpFile:
    path: Path
    series: str
    number: int
    group: str
    label: str

    @staticmethod
    def at(path: Path) -> "_DumpFile":
        stem = without_compression(path).stem
        if named := _NUMBERED_FILE.fullmatch(stem) or _BRIDGE_FILE.fullmatch(stem):
            group = "" if named["group"] == "main" else named["group"]
            return _DumpFile(path, named["series"], int(named["number"]), group, named["label"])
        label, repeat = _REPEAT.sub("", stem), _REPEAT.search(stem)
        return _DumpFile(path, label, int(repeat[1]) if repeat else 0, "", label)


def dump_files(directory: Path) -> list[Path]:
    """Return the MLIR files in `directory`, compressed or not."""
    return [path for path in directory.glob("[!.]*") if without_compression(path).suffix.lower() == ".mlir"]


def sections_of_directory(directory: Path) -> Iterator[Section | WorkbenchError]:
    """The sections in the order in which TensorFlow wrote them, with an error for a file that cannot be read."""
    files = [_DumpFile.at(path) for path in dump_files(directory)]
    if not files:
        raise WorkbenchError(
            f"{directory} is neither a SavedModel nor a dump: it has no saved_model.pb and no .mlir, and no HLO"
        )
    began: dict[str, int] = {}
    for file in sorted(files, key=lambda file: file.number):
        began.setdefault(file.series, file.path.lstat().st_mtime_ns)

    def order(file: _DumpFile) -> tuple[int, int, str, int, str]:
        rank = _DEVICE_SERIES.index(file.series) if file.series in _DEVICE_SERIES else -1
        return rank, began[file.series], file.series, file.number, file.path.name

    texts: dict[str, str] = {}  # Most files repeat the one before, and one copy is enough.
    for file in sorted(files, key=order):
        try:
            if file.path.is_fifo():
                raise WorkbenchError(f"cannot read {file.path}: it is a pipe, not a file")
            content = without_colour(decode(read_bytes(file.path), file.path))
        except WorkbenchError as error:
            yield error
            continue
        for section in sections_of_log(content, str(file.path)) or [_whole_file(file, content)]:
            yield replace(section, phase=file.group, text=texts.setdefault(section.text, section.text))


def _whole_file(file: _DumpFile, content: str) -> Section:
    text, skipped = _trimmed(_REPRODUCER.sub("", content))
    return Section("between", file.label, text, FileLocation(str(file.path), 1 + skipped, 1))
