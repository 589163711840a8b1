"""Writing a user's passes, kernels and policies as Python code, together with everything that they refer to."""

from __future__ import annotations

import ast
import builtins
import inspect
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from enum import Enum
from functools import partial
from itertools import accumulate
from types import ModuleType
from typing import Any

import numpy as np

from workbench import kernels
from workbench.analysis.policies import Policy, find_policy, policy
from workbench.analysis.policies_xla import XLA
from workbench.debug.definitions import POSTPONED_ANNOTATIONS, Definition, find_class, find_function, outer_names
from workbench.ir import Type, WorkbenchError, parse_type
from workbench.ops.definition import kernel
from workbench.ops.patterns.rules import Pattern
from workbench.passes import pattern


def array_literal(value: Any) -> str:
    """An expression for an array. It needs the names `np`, `ml_dtypes`, `inf` and `nan`."""
    array = np.asarray(value)
    dtype = f"ml_dtypes.{array.dtype}" if array.dtype.isbuiltin == 2 else repr(str(array.dtype))
    items = [f"complex({z.real}, {z.imag})" if isinstance(z, complex) else repr(z) for z in array.ravel().tolist()]
    return f"np.array([{', '.join(items)}], {dtype}).reshape({array.shape})"


class Script:
    """Statements that make objects again: an import for a library's, the source for the user's own."""

    def __init__(self, taken: Mapping[str, object]) -> None:
        """`taken` has the names that the surrounding code binds, with their values."""
        self.imports: list[str] = []
        self.statements: list[str] = []
        self._values = dict(taken)
        self._definitions: list[tuple[object, str]] = []
        self._files: list[str] = []

    def call(self, function: Callable[..., Any], /, *arguments: object, **options: object) -> str:
        """An expression that calls `function` so."""
        named = (f"{name}={self.expression(value)}" for name, value in options.items())
        return f"{self.expression(function)}({', '.join([*map(self.expression, arguments), *named])})"

    def expression(self, value: Any) -> str:
        """Return code for `value`, and add the statements that it needs. What has no such code is an error."""
        if name := next((name for defined, name in self._definitions if defined is value), None):
            return name
        kind = type(value)
        if value is None or value is ... or kind in (bool, int, float, complex, str, bytes, range, slice):
            return f"complex({value.real}, {value.imag})" if kind is complex else repr(value)
        if kind is dict:
            return "{" + ", ".join(f"{self.expression(k)}: {self.expression(v)}" for k, v in value.items()) + "}"
        if kind in (list, tuple, set, frozenset):
            items = ", ".join(map(self.expression, value))
            return f"[{items}]" if kind is list else f"{kind.__name__}([{items}])"
        if isinstance(value, Enum):
            return self._import(value, value.name) or f"{self.expression(kind)}.{value.name}"
        if name := self._import(value, self._free_name(getattr(value, "__name__", ""), value)):
            return name
        if isinstance(value, type) or hasattr(value, "__wrapped__") or inspect.isfunction(value):
            return self._define(value, value)
        return self._instance(value)

    def _instance(self, value: Any) -> str:
        if isinstance(value, Policy) and value in XLA.policies:
            return self.call(find_policy, "xla")
        if isinstance(value, Policy | Pattern):
            decorator = self.call(policy if isinstance(value, Policy) else pattern, *value.op_names)
            if inspect.isfunction(value.rule) and value.rule.__name__.isidentifier() and not _is_library(value.rule):
                return self._define(value, value.rule, decorator)
            return f"{decorator}({self.expression(value.rule)})"
        if isinstance(value, np.dtype):
            return self.call(np.dtype, value.type)
        if hasattr(value, "__array__"):
            return array_literal(value) + "[()]" * isinstance(value, np.generic)
        if isinstance(value, Type):
            return self.call(parse_type, value.text)
        if isinstance(value, partial):
            return self.call(partial, value.func, *value.args, **value.keywords)
        kind = type(value)
        if is_dataclass(value) or kind.__module__.startswith("workbench.") or not _is_library(kind):
            parameters = inspect.signature(kind).parameters.values()
            if all(hasattr(value, parameter.name) for parameter in parameters):
                listed = [item for p in parameters if p.kind is p.VAR_POSITIONAL for item in getattr(value, p.name)]
                named = {p.name: getattr(value, p.name) for p in parameters if p.kind is not p.VAR_POSITIONAL}
                return self.call(kind, *listed, **named)
        raise WorkbenchError(f"a {kind.__name__} cannot be written as code")

    def _import(self, value: Any, name: str) -> str | None:
        """Bind `name` to a module or a library's object, through its most public path. None if it is neither."""
        if isinstance(value, ModuleType):
            name = name.rpartition(".")[2]
            statement = f"import {value.__name__}" + (f" as {name}" if name != value.__name__ else "")
        else:
            home = getattr(value, "__module__", None) or type(value).__module__
            paths = [*_enclosing(home.replace("._src", "")), home] if _is_library_module(home) else []
            if home.startswith("workbench."):  # A stored notebook may rely only on the names that the docs show.
                paths.insert(0, kernels.__name__)
            own_names = (name, getattr(value, "__name__", name))
            found = ((path, own) for path in paths for own in own_names)
            path, own = next(((p, n) for p, n in found if getattr(sys.modules.get(p), n, None) is value), ("", ""))
            if not path:
                return None
            statement = f"from {path} import {own}" + (f" as {name}" if name != own else "")
        if self._values.get(name) is not value:
            self._claim(name, value)
            self.imports.append(statement)
        return name

    def _define(self, value: Any, defined: Any, decorator: str = "") -> str:
        """Write the source of a function or class, `defined`, which `decorator` makes into `value`."""
        inner = inspect.unwrap(defined)
        definition = self._find(inner)
        if isinstance(definition.node, ast.Lambda) and inner is defined:
            self._bind_names_of(definition.text(), definition, "a lambda")
            return definition.text()
        # A decorator that returned the plain function did no more than register it, which is up to the caller.
        is_plain = inner is defined and not isinstance(defined, type)
        kept = [] if is_plain else [node for node in definition.decorators if not _registers(node, definition)]
        if inner is not defined and not kept:
            raise WorkbenchError(f"{inner.__name__} is wrapped by a call; wrap it with a decorator instead")
        own_name = getattr(definition.node, "name", "")
        name = own_name if isinstance(defined, type) else self._free_name(own_name, value)
        self._claim(name, value)
        self._definitions.append((value, name))
        renamed = definition.text().replace(f"def {own_name}", f"def {name}", 1)
        source = "".join(f"@{ast.unparse(node)}\n" for node in kept) + renamed
        self._bind_names_of(source, definition, own_name)
        self.statements.append(f"@{decorator}\n{source}" if decorator else source)
        return name

    def _find(self, defined: Any) -> Definition:
        definition = None
        if isinstance(defined, type):
            definition = find_class(defined, self._files)
        elif inspect.isfunction(defined):
            definition = find_function(defined)
        if definition is None:
            raise WorkbenchError(f"the source of {getattr(defined, '__name__', defined)} is not available")
        self._files.append(definition.file)
        return definition

    def _bind_names_of(self, source: str, definition: Definition, user: str) -> None:
        needed = outer_names(f"{POSTPONED_ANNOTATIONS}\n{source}")
        for name in outer_names(source):
            try:
                self._bind(name, definition)
            except WorkbenchError as error:
                if name in needed:  # Any other is only in an annotation.
                    raise WorkbenchError(f"{user} uses '{name}', and {error.message}") from None
        for path in re.findall(r"(?<![\w.])\w+(?:\.\w+)+", source):  # `import scipy` does not import `scipy.special`.
            if isinstance(package := definition.scope.get(root := path.partition(".")[0]), ModuleType):
                modules = [module for module in _enclosing(path)[1:] if module in sys.modules]
                if root == package.__name__ and modules and f"import {modules[-1]}" not in self.imports:
                    self.imports.append(f"import {modules[-1]}")

    def _bind(self, name: str, definition: Definition) -> None:
        if name not in definition.scope:
            if statement := definition.import_of(name):
                self.imports += [statement] * (statement not in self.imports)
            elif not hasattr(builtins, name):
                raise WorkbenchError("its value is no longer known")
            return
        value = definition.scope[name]
        if (name in self._values and self._values[name] is value) or self._import(value, name):
            return
        statement = f"{name} = {(spelled := self.expression(value))}"
        if spelled != name and statement not in self.statements:
            self._claim(name, value)
            self.statements.append(statement)

    def _free_name(self, name: str, value: object) -> str:
        while self._values.get(name, value) is not value:
            name += "_"
        return name

    def _claim(self, name: str, value: object) -> None:
        if name in self._values:
            raise WorkbenchError(f"the notebook needs the name '{name}' for something else; rename it")
        self._values[name] = value


def _registers(decorator: ast.expr, definition: Definition) -> bool:
    """Whether it is `@kernel(...)`, `@policy(...)` or `@pattern(...)`, which are written from what they made."""
    called = ast.unparse(decorator.func).rpartition(".")[2] if isinstance(decorator, ast.Call) else ""
    return any(called == own.__name__ or definition.scope.get(called) is own for own in (kernel, policy, pattern))


def _enclosing(path: str) -> list[str]:
    """Return `a`, `a.b` and `a.b.c` for `a.b.c`."""
    return list(accumulate(path.split("."), "{}.{}".format))


def _is_library(defined: Any) -> bool:
    return _is_library_module(defined.__module__ or "")


def _is_library_module(name: str) -> bool:
    """Whether it is installed, so that a notebook elsewhere can import it too."""
    package = name.partition(".")[0]
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return package == "workbench" or package in sys.stdlib_module_names or bool(re.search("(site|dist)-packages", file))
