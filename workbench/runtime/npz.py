"""Inputs and results as `.npz` files: `arg0...` in, `out0...` and `var<i>` out.

NumPy's own strings lose the NULs that they end in. An array that has such a string is stored as records of a `text`
and its `length`.
"""

import io
import os
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.files import read_bytes, write_whole
from workbench.ir import WorkbenchError, is_float, type_of
from workbench.runtime.result import Result, by_name

ARRAY_PREFIXES = ("out", "var")
_STRING_FIELDS = ("text", "length")


def read_inputs(path: str | os.PathLike[str]) -> list[NDArray[Any]]:
    """The arrays `arg0`, `arg1`, ... of the file, in that order."""
    data = io.BytesIO(read_bytes(path))
    if not zipfile.is_zipfile(data):
        raise WorkbenchError(f"{path} is not an .npz file; write one with numpy.savez(path, arg0=..., arg1=...)")
    try:
        with np.lib.npyio.NpzFile(data, allow_pickle=False) as archive:
            arrays = dict(archive)
    except (ValueError, OSError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as problem:
        raise WorkbenchError(f"cannot read {path}: {problem}") from None
    names = [f"arg{index}" for index in range(len(arrays))]
    if missing := [name for name in names if not isinstance(arrays.get(name), np.ndarray)]:
        held = ", ".join(list(arrays)[:20])
        raise WorkbenchError(f"{path} has no array '{missing[0]}'; it holds {held}, where arg0, arg1, ... are expected")
    return [_restored(f"{name} of {path}", arrays[name]) for name in names]


def write_result(path: str | os.PathLike[str], result: Result) -> None:
    write_arrays(path, by_name(result.outputs, result.variables, ARRAY_PREFIXES))


def write_arrays(path: str | os.PathLike[str], arrays: Mapping[str, Any]) -> None:
    """Save `arrays` under their names, with no loss and no pickle."""
    data = io.BytesIO()
    np.savez(data, allow_pickle=False, **{name: _storable(name, np.asarray(array)) for name, array in arrays.items()})
    write_whole(path, data.getvalue())


def _storable(name: str, array: NDArray[Any]) -> NDArray[Any]:
    """`array` in a type that NumPy reads back without pickle or extensions, and that loses nothing."""
    if array.dtype == object:
        if others := [item for item in array.flat if not isinstance(item, bytes)]:
            raise WorkbenchError(f"{name} holds a {type(others[0]).__name__}, which an .npz file cannot")
        text = array.astype(bytes)
        if not any(item.endswith(b"\0") for item in array.flat):
            return text
        records = np.empty(array.shape, list(zip(_STRING_FIELDS, (text.dtype, np.int64), strict=True)))
        records["text"], records["length"] = text, np.reshape([len(item) for item in array.flat], array.shape)
        return records
    if array.dtype.isbuiltin == 2:  # One of ml_dtypes.
        return array.astype(np.float32 if is_float(type_of(array)) else np.int8)
    return array


def _restored(name: str, array: NDArray[Any]) -> NDArray[Any]:
    """Return records of a text and its length as whole strings, and any other array as it is."""
    if array.dtype.names != _STRING_FIELDS:
        return array
    text, lengths = array["text"], array["length"]
    is_typed = text.dtype.kind == "S" and lengths.dtype.kind in "iu" and text.shape == lengths.shape
    if not is_typed or ((lengths < np.char.str_len(text)) | (lengths > text.itemsize)).any():
        raise WorkbenchError(f"{name} has lengths that do not fit its strings")
    strings = [bytes(item).ljust(length, b"\0") for item, length in zip(text.flat, lengths.flat, strict=True)]
    return np.array(strings, object).reshape(text.shape)
