"""StableHLO as JAX gives it: bytecode, a serialized export, or one of its own objects."""

import functools
import inspect
import sys
from pathlib import Path
from typing import Any

from workbench.ir import Module

_MAGIC = b"ML\xefR"


def is_bytecode(data: bytes) -> bool:
    return data.startswith(_MAGIC)


def is_serialized_export(data: bytes) -> bool:
    """Whether `data` is a flatbuffer, which starts with the small offset of its root, that holds bytecode."""
    return data[1:4] == bytes(3) and _MAGIC in data


def is_jax_program(source: Any) -> bool:
    """Whether `source` is one of JAX's stages, or a function that one of its transformations returned."""
    if (jax := sys.modules.get("jax")) is None:
        return False
    while isinstance(source, functools.partial):
        source = source.func
    file = getattr(getattr(source, "__code__", None), "co_filename", "")
    is_jaxs_own = type(source).__module__.startswith(("jax.", "jaxlib."))
    is_stage = hasattr(source, "lower") or hasattr(source, "mlir_module") or hasattr(source, "as_text")
    return Path(file).is_relative_to(jax.__path__[0]) or (is_jaxs_own and (is_stage or callable(source)))


def mentions_jax(function: Any) -> bool:
    """Whether a Python function refers to one of JAX's modules by a global name."""
    if not inspect.isfunction(function):
        return False
    named = map(function.__globals__.get, function.__code__.co_names)
    return any(inspect.ismodule(value) and value.__name__.partition(".")[0] == "jax" for value in named)


def read_bytecode(data: bytes, file: str = "-") -> Module:
    """The module in MLIR bytecode or in a portable artifact. Errors name `file`."""
    from workbench.xla import jaxlib

    return jaxlib.read_bytecode(data, file)
