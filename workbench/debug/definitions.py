"""Finding the source of a user's function or class, in a file or a notebook cell, and the names that it uses."""

from __future__ import annotations

import ast
import inspect
import linecache
import symtable
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

POSTPONED_ANNOTATIONS = "from __future__ import annotations"


@dataclass(frozen=True)
class Definition:
    node: ast.FunctionDef | ast.ClassDef | ast.Lambda
    file: str
    scope: dict[str, Any]
    """The values of the names around it, global and enclosing."""

    @property
    def decorators(self) -> Sequence[ast.expr]:
        return getattr(self.node, "decorator_list", ())

    def text(self) -> str:
        """The source without decorators or indentation. Only a top-level definition keeps its comments."""
        if isinstance(self.node, ast.Lambda):
            return f"({ast.unparse(self.node)})"
        if self.node.col_offset:
            return ast.unparse(self.node).strip().split("\n", len(self.decorators))[-1]
        return "".join(linecache.getlines(self.file)[self.node.lineno - 1 : self.node.end_lineno]).rstrip()

    def import_of(self, name: str) -> str | None:
        """A statement that imports `name` as some part of the file does."""
        for node in ast.walk(_parsed(self.file)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    if name == (alias.asname or alias.name.partition(".")[0]):
                        origin = f"from {node.module} " if isinstance(node, ast.ImportFrom) else ""
                        return f"{origin}import {ast.unparse(alias)}"
        return None


def find_function(function: FunctionType) -> Definition | None:
    """Return where a function or a lambda is defined, or None if Python has not kept its source."""
    code = function.__code__
    nodes = [node for node in ast.walk(_parsed(code.co_filename)) if _is_source_of(node, code)]
    # Of nested lambdas, the innermost comes last.
    node = nodes[-1] if nodes else None
    if not isinstance(node, ast.FunctionDef | ast.Lambda):
        return None
    scope = _scope_of(function)
    # A default was evaluated when the function was made, and its name may stand for something else by now.
    keyword_defaults = [default for default in node.args.kw_defaults if default]
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for default, value in zip([*node.args.defaults, *keyword_defaults], defaults, strict=False):
        if isinstance(default, ast.Name) and default.id not in (*code.co_names, *code.co_freevars):
            scope[default.id] = value
    return Definition(node, code.co_filename, scope)


def find_class(kind: type, nearby_files: Iterable[str]) -> Definition | None:
    """Return where a class is defined. One from a cell is found by its methods, or else among `nearby_files`."""
    members = (inspect.unwrap(getattr(member, "__func__", member)) for member in vars(kind).values())
    methods = [member for member in members if inspect.isfunction(member) and linecache.getlines(_file(member))]
    methods = [method for method in methods if method.__code__.co_qualname.startswith(f"{kind.__qualname__}.")]
    home = vars(sys.modules[kind.__module__]) if kind.__module__ in sys.modules else {}
    scope = dict(home)
    for method in methods:
        scope |= _scope_of(method)
    scope = {base.__name__: base for base in kind.__bases__} | scope
    for file in [_file(methods[0])] if methods else [home.get("__file__") or "", *nearby_files]:
        for node in ast.walk(_parsed(file)):
            if isinstance(node, ast.ClassDef) and node.name == kind.__name__:
                lines = range(node.lineno, (node.end_lineno or 0) + 1)
                if all(method.__code__.co_firstlineno in lines for method in methods):
                    return Definition(node, file, scope)
    return None


def outer_names(source: str) -> list[str]:
    """The names that `source` reads from outside itself."""

    def read_in(table: symtable.SymbolTable) -> Iterator[str]:
        yield from (item.get_name() for item in table.get_symbols() if item.is_global() and item.is_referenced())
        for child in table.get_children():
            yield from read_in(child)

    return list(dict.fromkeys(read_in(symtable.symtable(source, "<definition>", "exec"))))


def _file(function: FunctionType) -> str:
    return function.__code__.co_filename


def _parsed(file: str) -> ast.Module:
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:  # The file has been edited since it ran.
        return ast.parse("")


def _scope_of(function: FunctionType) -> dict[str, Any]:
    scope = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The cell is empty.
            scope[name] = cell.cell_contents
    return scope


def _is_source_of(node: ast.AST, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
        return (node.name, first_line) == (code.co_name, code.co_firstlineno)
    if not isinstance(node, ast.Lambda) or (code.co_name, code.co_firstlineno) != ("<lambda>", node.lineno):
        return False
    # Several lambdas may share a line, but each instruction knows its columns.
    start, end = (node.body.lineno, node.body.col_offset), (node.body.end_lineno or 0, node.body.end_col_offset or 0)
    return all(start <= (line, column) <= end for line, _, column, _ in code.co_positions() if line and column)
