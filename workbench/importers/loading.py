"""Choosing the importer for whatever a user holds. Each is imported only when it is needed."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from workbench.files import decode, expanded, read_bytes, without_compression
from workbench.importers.dump_sections import dump_files, sections_of_directory, sections_of_log
from workbench.importers.hlo import hlo_in_memory, read_hlo_proto, stages_of_xla_dump, xla_dump_files
from workbench.importers.log_lines import without_colour, without_line_prefixes
from workbench.importers.python_locations import source_lines
from workbench.importers.stablehlo import is_bytecode, is_jax_program, is_serialized_export, mentions_jax, read_bytecode
from workbench.importers.text import parse
from workbench.ir import Module, Sample, WorkbenchError
from workbench.ir.provenance import Provenance
from workbench.ops.handles import unshared
from workbench.stages import Compilation, Stage

_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_NO_PROGRAM = re.compile(r"(?:\s++|//.*+)*+")
_STAMPED = re.compile(r"\s*+[\d\[]")
"""The start of a timestamp, and of no MLIR."""


def load_program(source: Any, /, *examples: Any, **keywords: Any) -> Module | list[Stage]:
    """Return a module, or for dumps the stages that they hold. `workbench.load` describes the keywords."""
    if isinstance(source, str | os.PathLike):
        if "\n" in str(source) or "\0" in str(source):
            raise WorkbenchError("load takes a path, and this looks like a file's content; give text to parse")
        trusted = keywords.pop("trusted", False)
        if not isinstance(trusted, bool):
            raise WorkbenchError(f"trusted is True or False, not {trusted!r}")
        return _load_path(expanded(source), trusted, keywords.pop("entry", None), examples, keywords)
    if isinstance(source, bytes) and is_bytecode(source):
        return _with_examples(read_bytecode(source), None, examples, keywords)
    if isinstance(source, bytes | bytearray) and is_serialized_export(bytes(source)):
        from workbench.importers.jax_programs import load_serialized_export

        return _with_examples(load_serialized_export(bytes(source), "these bytes"), None, examples, keywords)
    if module := hlo_in_memory(source):
        return _with_examples(module, None, examples, keywords)
    if is_jax_program(source):
        from workbench.importers.jax_programs import load_jax

        module = load_jax(source, examples, keywords)
    elif callable(source):
        from workbench.importers.functions import load_function

        try:
            module = load_function(source, examples, keywords)
        except WorkbenchError as error:
            if mentions_jax(source):
                error.note("a plain function is traced by TensorFlow; if this one is for JAX, load jax.jit of it")
            raise
    else:
        raise WorkbenchError(f"load takes a path, a function or a model, not a {type(source).__name__}")
    module.provenance = module.provenance._replace(source_lines=source_lines(module))
    return module


def files_of(path: Path) -> list[Path]:
    """Return the files that hold the program at `path`."""
    if file := _saved_model_file(path):
        parts = (part for name in ("variables", "assets") for part in (file.parent / name).rglob("*"))
        return [*file.parent.glob("*.pb"), *file.parent.glob("*.pbtxt"), *parts]
    is_directory = os.path.isdir(path)  # noqa: PTH112 (it never raises)
    return dump_files(path) or xla_dump_files(path) if is_directory else [path]


def _saved_model_file(path: Path) -> Path | None:
    files = [path] if path.name in _SAVED_MODEL_FILES else [path / name for name in _SAVED_MODEL_FILES]
    return next(filter(os.path.isfile, files), None)


def _load_path(
    path: Path, trusted: bool, entry: str | None, examples: Sequence[Any], named: dict[str, Any]
) -> Module | list[Stage]:
    is_directory = os.path.isdir(path)  # noqa: PTH112
    directory = Path(os.path.realpath(path if is_directory else path.parent))
    provenance = Provenance(
        trusted, None if trusted else directory, files=tuple(file.absolute() for file in files_of(path))
    )
    if file := _saved_model_file(path):
        from workbench.importers.saved_models import load_saved_model

        return load_saved_model(file, provenance, entry, examples, named)
    loaded: Module | list[Stage]
    if is_directory and not dump_files(path) and xla_dump_files(path):
        loaded = stages_of_xla_dump(path)
    elif is_directory:
        from workbench.importers.dumps import stages_of

        loaded = stages_of(sections_of_directory(path))
    elif path.suffix.lower() == ".keras" and os.path.isfile(path):  # noqa: PTH113 (it never raises)
        from workbench.importers.keras_files import load_keras_file

        return load_keras_file(path, provenance, examples, named)
    elif is_bytecode(data := read_bytes(path)):
        loaded = read_bytecode(data, str(path))
    elif is_serialized_export(data):
        from workbench.importers.jax_programs import load_serialized_export

        loaded = load_serialized_export(data, str(path))
    elif module := read_hlo_proto(data, str(path)):
        loaded = module
    elif without_compression(path).suffix.lower() in (".pb", ".pbtxt"):
        from workbench.importers.graphs import load_graph

        return load_graph(data, path, provenance, named.pop("outputs", None), examples, named)
    else:
        text = decode(data, path)
        del data
        loaded = load_text(text, str(path))
    if "tags" in named:
        raise WorkbenchError(f"tags choose among the MetaGraphs of a SavedModel, and {path} is none")
    if isinstance(loaded, Module):
        loaded.provenance = provenance
    else:
        loaded = Compilation(loaded, []).including(provenance).stages
    return _with_examples(loaded, entry, examples, named)


def load_text(text: str, file: str) -> Module | list[Stage]:
    """Return the module in a file's text, or the stages in a log."""
    text = without_colour(text)
    if sections := sections_of_log(text, file) if "Dump" in text else []:
        from workbench.importers.dumps import read_module, stages_of

        # One file of a dump is a module, which can be compiled further.
        return stages_of(sections) if len(sections) > 1 else read_module(sections[0])
    if "\0" in text:
        raise WorkbenchError(
            f"{file} is a binary file, but is neither MLIR bytecode nor a GraphDef named .pb, nor an HLO proto"
        )
    if _NO_PROGRAM.fullmatch(text):
        raise WorkbenchError(f"{file} holds no program: it {'has only comments' if text.strip() else 'is empty'}")
    return parse(without_line_prefixes(text) if _STAMPED.match(text) else text, file)


def _with_examples(
    loaded: Module | list[Stage], entry: str | None, examples: Sequence[Any], named: Mapping[str, Any]
) -> Module | list[Stage]:
    """MLIR has no names for its arguments, so their examples go by position."""
    if named:
        raise WorkbenchError(f"this program takes its examples by position, not as the keyword {next(iter(named))}")
    if not examples:
        return loaded
    from workbench.runtime.inputs import accept_inputs, parameters_of
    from workbench.xla.signatures import has_tuples, is_pure_stablehlo, refine_shapes

    function = (loaded if isinstance(loaded, Module) else loaded[0].module).entry(entry)
    if isinstance(loaded, Module) and loaded.sample:
        examples = loaded.sample.given(examples).inputs
    accepted = accept_inputs(function, parameters_of(function), examples)
    if not isinstance(loaded, Module):
        return Compilation(loaded, []).with_inputs(examples, entry).stages
    loaded.sample = (loaded.sample or Sample(())).given(unshared(tuple(examples)))
    if is_pure_stablehlo(loaded) and not has_tuples(function):
        refine_shapes(function, [value.shape for value in accepted])
    return loaded
