"""Lookup tables. Static ones have kernels here; TensorFlow's own kernels serve those that can change."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from workbench.ir import Op, Type, from_bytes, node_name, to_bytes
from workbench.ops.arrays import Constant, DType, require
from workbench.ops.context import Context
from workbench.ops.definition import define, kernel
from workbench.ops.handles import StaticTable
from workbench.ops.interfaces import ChangesTable, Reads
from workbench.ops.shape_rules import scalars

_TABLE = "works on a lookup table, and the host keeps those"
_WHOLE_LINE, _LINE_NUMBER = -2, -1

define("tf.LookupTableInsertV2", "tf.LookupTableRemoveV2", traits=[ChangesTable()])


def _dtype(element: Type) -> DType:
    require(element.dtype is not None, f"a table cannot hold {element}")
    return np.dtype(element.dtype)


@kernel("tf.AnonymousHashTable", shape=scalars, host_only=_TABLE)
def anonymous_table(*, key_dtype: Type, value_dtype: Type) -> StaticTable:
    return StaticTable(_dtype(key_dtype), _dtype(value_dtype))


@kernel("tf.HashTableV2", shape=scalars, host_only=_TABLE)
def named_table(
    *, container: str, shared_name: str, key_dtype: Type, value_dtype: Type, op: Op, context: Context
) -> StaticTable:
    name = shared_name or node_name(op.location) or f"#{op.id}"
    return context.tables.setdefault((container, name), anonymous_table(key_dtype=key_dtype, value_dtype=value_dtype))


@kernel("tf.InitializeTableV2", host_only=_TABLE)
@kernel("tf.LookupTableImportV2", host_only=_TABLE, traits=[ChangesTable()])
def initialize(table: StaticTable, keys: Constant, values: Constant) -> None:
    require(keys.ndim == 1 and keys.shape == values.shape, "the keys and the values must be vectors of one length")
    require((keys.dtype, values.dtype) == (table.key_dtype, table.value_dtype), f"the table is a {table}")
    entries: dict[Any, Any] = {}
    for key, value in zip(keys.tolist(), values.tolist(), strict=True):
        first = entries.setdefault(key, value)
        require(first is value or first == value, f"the key {key!r} has two values, {first!r} and {value!r}")
    if table.entries is None:
        table.entries = entries
    # TensorFlow lets an initializer run again, and compares only the sizes.
    require(len(table.entries) == len(entries), "the table was already initialized with other entries")


@kernel("tf.InitializeTableFromTextFileV2", host_only=_TABLE)
def initialize_from_file(
    table: StaticTable,
    file: Constant,
    *,
    key_index: int,
    value_index: int,
    vocab_size: int,
    delimiter: str,
    offset: int,
) -> None:
    if table.entries is not None:
        return
    path = Path(os.fsdecode(file.item()))
    require(path.is_file(), f"there is no file {path}")
    lines = path.read_bytes().replace(b"\r", b"").removesuffix(b"\n").split(b"\n")
    require(len(lines) >= vocab_size, f"{path} has {len(lines)} lines, and not {vocab_size}")
    lines = lines[: vocab_size if vocab_size >= 0 else None]

    def field(number: int, line: bytes, index: int, dtype: DType) -> Any:
        require(line, f"line {number + 1} of {path} is empty")
        if index == _LINE_NUMBER:
            return number + offset
        fields = line.split(to_bytes(delimiter)[:1])
        require(index < len(fields), f"line {number + 1} of {path} has no column {index}")
        text = line if index == _WHOLE_LINE else fields[index]
        if dtype.kind == "O":
            return text
        return float(text) if dtype.kind == "f" else int(from_bytes(text)) + offset

    keys, values = (
        np.array([field(number, line, index, dtype) for number, line in enumerate(lines)], dtype)
        for index, dtype in ((key_index, table.key_dtype), (value_index, table.value_dtype))
    )
    initialize(table, keys, values)


@kernel("tf.LookupTableFindV2", host_only=_TABLE, traits=[Reads()])
def find(table: StaticTable, keys: Constant, default: Constant) -> Constant:
    require((keys.dtype, default.dtype) == (table.key_dtype, table.value_dtype), f"the table is a {table}")
    require(default.ndim == 0 or default.shape == keys.shape, "the default must be a scalar")
    entries = table.read()
    fallback = default.flat[0] if default.size else None
    return np.array([entries.get(key, fallback) for key in keys.ravel().tolist()], default.dtype).reshape(keys.shape)


@kernel("tf.LookupTableSizeV2", shape=scalars, host_only=_TABLE, traits=[Reads()])
def size(table: StaticTable) -> int:
    return len(table.entries or ())


@kernel("tf.LookupTableExportV2", host_only=_TABLE, traits=[Reads()])
def export(table: StaticTable) -> tuple[Constant, Constant]:
    return table.export()
