"""MLIR text in any dialect, and HLO text."""

import io
import re

from workbench.ir import Module, WorkbenchError, parse_module, verify
from workbench.ir.attributes import DeferredString
from workbench.ir.errors import UnknownSyntaxError
from workbench.ir.provenance import Provenance
from workbench.xla.hlo.syntax import is_hlo_text

_READ_BY_JAXLIB = ("stablehlo.", "chlo.", "mhlo.", "sdy.", "vhlo.", "shape.", "arith.")
_FUNCTION = re.compile(r"^( *)func\.func\b[^\n]*\{ *\r?\n((?:\1[ ^][^\n]*\n|\s*?\n)*+)(?=\1\})", re.MULTILINE)
_TENSORFLOW_SYNTAX = re.compile(r"(?:^|=) *tf_(?:executor|device)\.\w", re.MULTILINE)
_PLACEHOLDER = '"workbench.elsewhere"() : () -> ()'


def parse(text: str, file: str = "-", *, first_line: int = 1, trusted: bool = True) -> Module:
    """The module that `text` spells. Errors name `file`.

    Text is taken to be the user's own. With `trusted=False` it may not touch files, use the network or call Python.
    """
    text = str(text) if isinstance(text, DeferredString) else text
    if not isinstance(text, str):
        raise WorkbenchError(f"expected MLIR text, not a {type(text).__name__}; wb.load reads files")
    text = text.removeprefix("\ufeff")
    if "\r" in text:  # Otherwise a comment would run to the end of a text whose lines end in CR alone.
        text = io.StringIO(text, newline=None).read()
    module = _parse(text, file, first_line)
    module.provenance = Provenance(trusted)
    return module


def _parse(text: str, file: str, first_line: int) -> Module:
    if is_hlo_text(text):
        from workbench.xla.hlo.reading import read_hlo

        return read_hlo("\n" * (first_line - 1) + text, file)
    try:
        module = parse_module(text, file, first_line=first_line)
        if not any(op.name.startswith("vhlo.") for op in module.snapshot().children):
            return module
    except UnknownSyntaxError as error:
        if not error.op_name.startswith(_READ_BY_JAXLIB):
            raise
    return _parse_with_jaxlib(text, file, first_line)


def _parse_with_jaxlib(text: str, file: str, first_line: int) -> Module:
    """jaxlib reads StableHLO's custom syntax and we read TensorFlow's, so each gets the functions that it can."""
    from workbench.xla import jaxlib

    for_jaxlib = _keeping_functions(text, with_tensorflow_syntax=False)
    module = parse_module(jaxlib.read_text(for_jaxlib, file, first_line), file, verified=False)
    if for_jaxlib != text:
        for_us = _keeping_functions(text, with_tensorflow_syntax=True)
        ours = parse_module(for_us, file, first_line=first_line, verified=False)
        for hollow, whole in zip(list(module.walk("func.func")), list(ours.walk("func.func")), strict=True):
            if any(hollow.walk("workbench.elsewhere")):
                hollow.block.insert(whole, before=hollow)
                hollow.erase()
    verify(module)
    return module


def _keeping_functions(text: str, *, with_tensorflow_syntax: bool) -> str:
    """`text` with a placeholder for the bodies of the other functions. Every line keeps its number."""

    def replace(function: re.Match[str]) -> str:
        body = function[2]
        if bool(_TENSORFLOW_SYNTAX.search(body)) == with_tensorflow_syntax:
            return function[0]
        return function[0].removesuffix(body) + _PLACEHOLDER + "\n" * body.count("\n")

    return _FUNCTION.sub(replace, text)
