"""Choosing the importer for whatever a user holds. Each is imported only when it is needed."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from workbench.files import decode, expanded, read_bytes, without_compression
from workbench.importers.dump_sections import sections_of_directory, sections_of_log
from workbench.importers.stablehlo import is_bytecode, read_bytecode
from workbench.importers.text import parse
from workbench.ir import Module, Sample, WorkbenchError
from workbench.kernels.handles import unshared
from workbench.stages import Compilation, Stage

_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")


def load_program(source: Any, /, *examples: Any, **keywords: Any) -> Module | list[Stage]:
    """A module, or for dumps the stages that they hold.

    With a path, the keyword `entry` chooses a SavedModel's signature, and `outputs` a GraphDef's results.
    """
    if isinstance(source, str | os.PathLike):
        if "\n" in str(source) or "\0" in str(source):
            raise WorkbenchError("load takes a path, and this looks like a file's content; give text to parse")
        return _load_path(expanded(source), keywords.pop("entry", None), examples, keywords)
    if isinstance(source, bytes) and is_bytecode(source):
        return _with_examples(read_bytecode(source), None, examples, keywords)
    if not callable(source):
        raise WorkbenchError(f"load takes a path, a function or a model, not a {type(source).__name__}")
    from workbench.importers.functions import load_function

    return load_function(source, examples, keywords)


def _load_path(path: Path, entry: str | None, examples: Sequence[Any], named: dict[str, Any]) -> Module | list[Stage]:
    folder = path.parent if path.name in _SAVED_MODEL_FILES else path
    if any(os.path.isfile(folder / name) for name in _SAVED_MODEL_FILES):  # noqa: PTH113 (it never raises)
        from workbench.importers.graphs import load_saved_model

        return load_saved_model(folder, entry, examples, named)
    if os.path.isdir(path):  # noqa: PTH112
        from workbench.importers.dumps import stages_of

        return _with_examples(stages_of(sections_of_directory(path)), entry, examples, named)
    data = read_bytes(path)
    if is_bytecode(data):
        return _with_examples(read_bytecode(data, str(path)), entry, examples, named)
    if without_compression(path).suffix.lower() in (".pb", ".pbtxt"):
        from workbench.importers.graphs import load_graph

        return load_graph(data, path, named.pop("outputs", None), examples, named)
    return _with_examples(_load_text(decode(data, path), path), entry, examples, named)


def _load_text(text: str, path: Path) -> Module | list[Stage]:
    if sections := sections_of_log(text, str(path)) if "IR Dump " in text else []:
        from workbench.importers.dumps import read_module, stages_of

        # One file of a dump is a module, which can be compiled further.
        return stages_of(sections) if len(sections) > 1 else read_module(sections[0])
    if "\0" in text:
        raise WorkbenchError(f"{path} is a binary file, but is neither MLIR bytecode nor a GraphDef named .pb")
    return parse(text, str(path))


def _with_examples(
    loaded: Module | list[Stage], entry: str | None, examples: Sequence[Any], named: Mapping[str, Any]
) -> Module | list[Stage]:
    """MLIR has no names for its arguments, so their examples go by position."""
    if named:
        raise WorkbenchError(f"this program takes its examples by position, not as the keyword {next(iter(named))}")
    if not examples:
        return loaded
    from workbench.runtime.inputs import accept_inputs, parameters_of

    function = (loaded if isinstance(loaded, Module) else loaded[0].module).entry(entry)
    accept_inputs(function, parameters_of(function), examples)
    if not isinstance(loaded, Module):
        return Compilation(loaded, []).with_inputs(examples, entry).stages
    loaded.sample = Sample(unshared(tuple(examples)))
    return loaded
