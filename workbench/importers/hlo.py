"""HLO protos, and the directories that `--xla_dump_to` writes. HLO text goes through `importers.text`."""

import re
from pathlib import Path
from typing import Any

from workbench.ir import Diagnostic, FileLocation, Module, WorkbenchError
from workbench.stages import Source, Stage
from workbench.stages.hlo import OPTIMIZED, hlo_stages

_WHOLE_END = re.compile(r"^\}.*\s*\Z", re.MULTILINE)
_FIELD_ONE = b"\n"
"""Both protos begin with this tag: of an `HloProto`'s module, or of a module's name."""


def read_hlo_proto(data: bytes, file: str) -> Module | None:
    """Return the module in a serialized `HloProto` or `HloModuleProto`; None if `data` is neither."""
    if not data.startswith(_FIELD_ONE):
        return None
    from workbench.xla.hlo.protos import text_of_serialized
    from workbench.xla.hlo.reading import read_hlo

    text = text_of_serialized(data, file)
    return None if text is None else read_hlo(text, file)


def hlo_in_memory(source: Any) -> Module | None:
    """Return the module in an HLO proto or in its bytes; None for anything else."""
    if getattr(getattr(source, "DESCRIPTOR", None), "full_name", None) in ("xla.HloProto", "xla.HloModuleProto"):
        source = source.SerializeToString()
    return read_hlo_proto(source, "<hlo>") if isinstance(source, bytes) else None


def xla_dump_files(directory: Path) -> list[Path]:
    """Return the files that XLA wrote in `directory` about modules whose HLO is there."""
    from workbench.xla.targets.dumps import Dump

    return [file for dump in Dump.all_in(directory) for file in dump.files]


def stages_of_xla_dump(directory: Path) -> list[Stage]:
    """Return a stage for each pass that changed a module. The largest module comes first, then the others."""
    from workbench.xla.hlo.reading import Series
    from workbench.xla.targets.dumps import Dump

    programs, cut_short = [], []
    for dump in Dump.all_in(directory):
        optimized = dump.optimized()
        found = [*dump.passes(), *([(OPTIMIZED, optimized)] if optimized.hlo else [])]
        # A compiler that crashes, or runs out of disk, leaves its last file unfinished.
        cut_short += [text.file for _, text in found if not _WHOLE_END.search(text.hlo[-200:])]
        if whole := [(name, text) for name, text in found if text.file not in cut_short]:
            names, texts = zip(*whole, strict=True)
            programs.append(hlo_stages(names, Series(texts), None, source=Source(), phase=dump.name))
    if not programs:
        raise WorkbenchError(f"every HLO file in {directory} is empty or cut short")
    main = max(reversed(programs), key=lambda stages: stages[0].hlo.count(" = "))
    for file in cut_short:
        message = "this part of the dump is left out: it is cut short"
        main[0].diagnostics.append(Diagnostic("warning", message, FileLocation(file, 1, 1)))
    return [stage for stages in (main, *(other for other in programs if other is not main)) for stage in stages]
