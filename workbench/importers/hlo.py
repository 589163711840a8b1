"""HLO protos, and the directories that `--xla_dump_to` writes. HLO text goes through `importers.text`."""

from pathlib import Path
from typing import Any

from workbench.ir import Module
from workbench.stages import Source, Stage
from workbench.stages.hlo import OPTIMIZED, hlo_stages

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

    programs = []
    for dump in Dump.all_in(directory):
        optimized = dump.optimized()
        names, texts = zip(*dump.passes(), *([(OPTIMIZED, optimized)] if optimized.hlo else []), strict=True)
        programs.append(hlo_stages(names, Series(texts), None, source=Source(), phase=dump.name))
    main = max(reversed(programs), key=lambda stages: stages[0].hlo.count(" = "))
    return [stage for stages in (main, *(other for other in programs if other is not main)) for stage in stages]
