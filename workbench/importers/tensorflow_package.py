"""Importing TensorFlow, which is optional, reporting its failures, and reaching the internals that loading needs."""

import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from workbench.interrupts import import_uninterrupted
from workbench.ir import WorkbenchError

MAX_REASON_LINES = 12
_STDERR = 2


def import_tensorflow(purpose: str) -> Any:
    """The `tensorflow` module. `purpose` says what needs it, should it be missing."""
    if loaded := sys.modules.get("tensorflow"):
        return loaded
    if importlib.util.find_spec("tensorflow") is None:
        raise WorkbenchError(f"{purpose} needs TensorFlow; install it with: pip install 'tpu-workbench[tensorflow]'")
    with _silenced(), reporting("TensorFlow cannot be imported"):
        return import_uninterrupted("tensorflow")


@contextmanager
def reporting(what_failed: str) -> Iterator[None]:
    """Turn whatever TensorFlow, or a user's function under it, raises into one error."""
    try:
        yield
    except WorkbenchError:
        raise
    except Exception as problem:
        text = re.sub(r"\x1b\[\d+m", "", str(getattr(problem, "message", problem)))
        lines = [line.rstrip()[:300] for line in text.splitlines() if line.strip()]
        if len(lines) > MAX_REASON_LINES:
            lines[MAX_REASON_LINES // 2 : -MAX_REASON_LINES // 2] = ["..."]
        raise WorkbenchError(f"{what_failed}: {type(problem).__name__}: " + "\n  ".join(lines)) from problem


def is_registered_op(name: str) -> bool:
    """Return whether TensorFlow in this process defines the op `name`."""
    from tensorflow.python.framework import op_def_registry

    return op_def_registry.get(name) is not None


def is_registered_function(name: str) -> bool:
    """Return whether TensorFlow in this process already has a function of that name."""
    from tensorflow.python.eager import context

    context.ensure_initialized()
    return bool(context.context().has_function(name))


def saved_model_message() -> Any:
    """Return an empty `SavedModel` message."""
    from tensorflow.core.protobuf import saved_model_pb2

    return saved_model_pb2.SavedModel()


def load_saved_model_message(message: Any, directory: Path) -> Any:
    """Do as `tf.saved_model.load(directory)` does, with `message` in place of the directory's `saved_model.pb`."""
    from unittest import mock

    from tensorflow.python.saved_model import load, loader_impl

    parse = loader_impl.parse_saved_model
    with mock.patch.object(loader_impl, "parse_saved_model", lambda at: message if at == str(directory) else parse(at)):
        return load.load(str(directory))


def tensorflow_1_initialization(meta_graph: Any, directory: Path) -> tuple[list[str], dict[str, bytes]]:
    """Return the nodes that loading a TensorFlow 1 SavedModel runs, and by tensor name the paths that it feeds."""
    from tensorflow.core.framework import variable_pb2
    from tensorflow.python.saved_model import loader_impl

    def collection(name: str) -> Any:
        return meta_graph.collection_def.get(name) or type(meta_graph).CollectionDefEntry().value

    signature = meta_graph.signature_def.get("__saved_model_init_op")
    roots = [info.name for info in signature.outputs.values()] if signature else []
    for name in ("saved_model_main_op", "legacy_init_op"):
        roots = roots or list(collection(name).node_list.value)
    if not roots:
        local = map(variable_pb2.VariableDef.FromString, collection("local_variables").bytes_list.value)
        roots = [*collection("table_initializer").node_list.value, *(variable.initializer_name for variable in local)]
    files = dict(loader_impl.get_asset_tensors(str(directory), meta_graph))
    if (saver := meta_graph.saver_def).restore_op_name:
        roots.append(saver.restore_op_name)
        files[saver.filename_tensor_name] = os.fsencode(directory / "variables" / "variables")
    return roots, files


@contextmanager
def _silenced() -> Iterator[None]:
    """TensorFlow's C++ writes its start-up notices to the descriptor, before any of its log settings apply."""
    saved, sink = os.dup(_STDERR), os.open(os.devnull, os.O_WRONLY)
    os.dup2(sink, _STDERR)
    try:
        yield
    finally:
        os.dup2(saved, _STDERR)
        os.close(saved)
        os.close(sink)
