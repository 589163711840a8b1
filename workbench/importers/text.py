"""MLIR text in any dialect."""

from workbench.ir import Module, parse_module


def parse(text: str, file: str = "-", *, first_line: int = 1) -> Module:
    """The module that `text` spells. Errors name `file`."""
    return parse_module(text.removeprefix("\ufeff"), file, first_line=first_line)
