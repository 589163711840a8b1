"""The IR: ops, values, types and attributes; their text; and snapshots of them."""

from workbench.ir.attributes import EMPTY, UNIT, Attribute, DenseArray, Dictionary, Float, Integer, Opaque, Symbol
from workbench.ir.blocks import Block, Region
from workbench.ir.builder import Builder
from workbench.ir.collector import collector_paused
from workbench.ir.core import Op, erase_all
from workbench.ir.dense import Dense
from workbench.ir.errors import Diagnostic, InvalidArgumentError, KernelError, UnsupportedError, WorkbenchError
from workbench.ir.journal import Journal, current_journal
from workbench.ir.locations import UNKNOWN, FileLocation, Location, NameLocation, fuse, node_name, source_position
from workbench.ir.module import Function, Module, Sample, restore
from workbench.ir.parser import parse_module, parse_type
from workbench.ir.printer import print_op
from workbench.ir.records import BlockRecord, OpRecord, ValueRecord
from workbench.ir.strings import from_bytes, to_bytes
from workbench.ir.symbols import (
    callee,
    reachable_functions,
    referenced_functions,
    rename_references,
    resolve,
    symbol_users,
)
from workbench.ir.types import (
    BF16,
    F16,
    F32,
    F64,
    I1,
    I8,
    I16,
    I32,
    I64,
    STRING,
    FunctionType,
    Shape,
    TensorType,
    TupleType,
    Type,
    element_type,
    is_float,
    is_integer,
    shapes_agree,
    type_of,
)
from workbench.ir.values import Use, Value, omit, types_of
from workbench.ir.verifier import verify

__all__ = [
    "BF16",
    "EMPTY",
    "F16",
    "F32",
    "F64",
    "I1",
    "I8",
    "I16",
    "I32",
    "I64",
    "STRING",
    "UNIT",
    "UNKNOWN",
    "Attribute",
    "Block",
    "BlockRecord",
    "Builder",
    "Dense",
    "DenseArray",
    "Diagnostic",
    "Dictionary",
    "FileLocation",
    "Float",
    "Function",
    "FunctionType",
    "Integer",
    "InvalidArgumentError",
    "Journal",
    "KernelError",
    "Location",
    "Module",
    "NameLocation",
    "Op",
    "OpRecord",
    "Opaque",
    "Region",
    "Sample",
    "Shape",
    "Symbol",
    "TensorType",
    "TupleType",
    "Type",
    "UnsupportedError",
    "Use",
    "Value",
    "ValueRecord",
    "WorkbenchError",
    "callee",
    "collector_paused",
    "current_journal",
    "element_type",
    "erase_all",
    "from_bytes",
    "fuse",
    "is_float",
    "is_integer",
    "node_name",
    "omit",
    "parse_module",
    "parse_type",
    "print_op",
    "reachable_functions",
    "referenced_functions",
    "rename_references",
    "resolve",
    "restore",
    "shapes_agree",
    "source_position",
    "symbol_users",
    "to_bytes",
    "type_of",
    "types_of",
    "verify",
]
