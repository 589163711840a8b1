"""The input of `workbench opt`. Plain MLIR, the usual case, needs none of the other importers."""

import os
import re
import sys

from workbench.files import decode, expanded, read_bytes, require_not_an_input, without_compression
from workbench.importers.stablehlo import is_bytecode, read_bytecode
from workbench.ir import Module, WorkbenchError

_STAMPED = re.compile(r"\s*+[\d\[]")
# A FileCheck directive may quote a header.
_HEADER = re.compile(r"^(?![ \t]*// *[A-Z][A-Z-]+:).*(?:-----//|\*\*\*) IR Dump (?:Before|After) ", re.MULTILINE)


def read_input(file: str, name: str, output: str | None) -> str | Module:
    """Return plain MLIR as text, which may have several parts, and any other program as a module.

    `file` is a path or `-`, and errors call it `name`. It is an error if writing `output` would replace it.
    """
    path = expanded("/dev/stdin" if file == "-" else file)
    is_graph = without_compression(path).suffix.lower() in (".pb", ".pbtxt")
    if is_graph or os.path.isdir(path):  # noqa: PTH112 (it never raises)
        from workbench.importers.loading import files_of, load_program

        if output:
            require_not_an_input(output, files_of(path))
        return _one_module(load_program(path), name)
    if output:
        require_not_an_input(output, [path])
    data = sys.stdin.buffer.read() if file == "-" else read_bytes(file)
    if is_bytecode(data):
        return read_bytecode(data, name)
    text = decode(data, name)
    if not text.strip() or "\x1b" in text or _STAMPED.match(text) or ("IR Dump " in text and _HEADER.search(text)):
        from workbench.importers.loading import load_text

        return _one_module(load_text(text, name), name)
    return text


def _one_module(loaded: object, name: str) -> Module:
    if not isinstance(loaded, Module):
        raise WorkbenchError(f"{name} holds several stages; pipe one in from `workbench trace FILE --print STAGE`")
    return loaded
