"""Inputs and results as `.npz` files: `arg0...` in, `out0...` and `var<i>` out."""

import io
import os
import zipfile
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.files import read_bytes, write_whole
from workbench.ir import WorkbenchError, is_float, type_of
from workbench.runtime.result import Result, by_name

ARRAY_PREFIXES = ("out", "var")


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
    return [arrays[name] for name in names]


def write_result(path: str | os.PathLike[str], result: Result) -> None:
    arrays = by_name(result.outputs, result.variables, ARRAY_PREFIXES)
    data = io.BytesIO()
    np.savez(data, allow_pickle=False, **{name: _storable(name, array) for name, array in arrays.items()})
    write_whole(path, data.getvalue())


def _storable(name: str, array: NDArray[Any]) -> NDArray[Any]:
    """`array` in a type that NumPy reads back without pickle or extensions, and that loses nothing."""
    if array.dtype == object:
        if others := [item for item in array.flat if not isinstance(item, bytes)]:
            raise WorkbenchError(f"{name} holds a {type(others[0]).__name__}, which an .npz file cannot")
        return array.astype(bytes)
    if array.dtype.isbuiltin == 2:  # One of ml_dtypes.
        return array.astype(np.float32 if is_float(type_of(array)) else np.int8)
    return array
