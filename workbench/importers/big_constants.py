"""Keeping a function's big constants away from TensorFlow, which copies them many times to convert or to run it."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.importers import graph_defs
from workbench.importers.python_locations import with_stack
from workbench.importers.tensorflow_package import (
    call_stacks,
    function_to_mlir,
    registered_function,
    temporarily_registered,
)
from workbench.importers.text import parse
from workbench.ir import Dense, FileLocation, Module, TensorType
from workbench.ir.frozen import BIG_BYTES, frozen
from workbench.ir.locations import short_node_name
from workbench.ops.xla_sampling import MUST_COMPILE
from workbench.protos import element_of, shape_of

_NUMBER, _ORIGINAL = "_workbench_constant", "_workbench_original"
"""Attributes that last through the conversion: of an emptied node, and of a function's renamed copy."""
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")


class HollowFunction:
    """A function that TensorFlow has traced, and all that it refers to, with their big constants taken out."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._arrays: list[NDArray[Any]] = []
        self._types: list[int] = []
        self._definitions: dict[str, Any] = {}
        pending = [name]
        while pending:
            if (own := pending.pop()) not in self._definitions and (found := self._emptied(own)):
                self._definitions[own] = found
                pending += dict.fromkeys(name for node in found.node_def for name in graph_defs.callee_names(node))

    @property
    def signature(self) -> Any:
        return self._definitions[self.name].signature

    @property
    def is_jit_compiled(self) -> bool:
        return _must_compile(self._definitions[self.name])

    def to_module(self) -> Module:
        """Return what TensorFlow's conversion of the whole function gives. Its locations are still TensorFlow's."""
        if not self._arrays:
            return parse(function_to_mlir(self.name))
        prefix, holders = _fresh_prefix(), self._holders(lambda node: True)
        copies = [self._copy(name, prefix) for name in holders]
        new_names = {name: prefix + name for name in holders}
        for name, copy in zip(holders, copies, strict=True):
            copy.attr[_ORIGINAL].s = name.encode()
            graph_defs.rename_callees(copy.node_def, new_names)
        with temporarily_registered(copies):
            module = parse(function_to_mlir(prefix + self.name).replace(prefix, ""))
        self._refill(module)
        return module

    @contextmanager
    def taking_constants(self) -> Iterator[tuple[str, list[NDArray[Any]]]]:
        """Yield the name of a function that computes the same, and the constants that it takes after the arguments.

        Those in loops, branches and what XLA compiles stay where they are, since there it matters what is constant.
        """
        holders = self._holders(self._is_plain_call)
        if self.name not in holders:
            yield self.name, []
            return
        prefix = _fresh_prefix()
        copies = [self._copy(name, prefix) for name in holders]
        for copy in copies:
            self._pass_constants(copy, prefix, holders)
        with temporarily_registered(copies):
            yield prefix + self.name, self._arrays

    def _emptied(self, name: str) -> Any:
        """Return the definition of `name`, if it has one, after moving its big constants to `_arrays`."""
        if (definition := registered_function(name)) is None:
            return None
        if contents := [array for node in definition.node_def if (array := self._take_value(node)) is not None]:
            # A message frees nothing until all of it is gone, which must come before the next copy.
            definition = type(definition).FromString(definition.SerializeToString())
        while contents:
            self._arrays.append(frozen(contents.pop(0)))
        return definition

    def _take_value(self, node: Any) -> NDArray[Any] | None:
        """Return the elements of a big constant of numbers, whose node is left with zeros and a number."""
        if node.op != "Const" or (element := element_of((tensor := node.attr["value"].tensor).dtype)) is None:
            return None
        shape = shape_of(tensor.tensor_shape)
        size = TensorType(shape, element).size or 0
        if element.text.startswith("!") or element.dtype is None or size * element.dtype.itemsize < BIG_BYTES:
            return None
        if len(content := tensor.tensor_content) != size * element.dtype.itemsize:
            return None
        tensor.ClearField("tensor_content")
        node.attr[_NUMBER].i = len(self._types)
        self._types.append(tensor.dtype)
        return np.frombuffer(content, element.dtype).reshape(tuple(dim.size for dim in tensor.tensor_shape.dim))

    def _holders(self, counts: Callable[[Any], bool]) -> list[str]:
        """Return the functions that have a big constant, or refer to a holder in a node that `counts`."""
        callers: dict[str, list[str]] = {}
        holders = []
        for name, definition in self._definitions.items():
            holders += [name] * any(_NUMBER in node.attr for node in definition.node_def)
            for called in (
                called for node in definition.node_def if counts(node) for called in graph_defs.callee_names(node)
            ):
                callers.setdefault(called, []).append(name)
        for name in holders:
            holders += [caller for caller in dict.fromkeys(callers.pop(name, ())) if caller not in holders]
        return holders

    def _copy(self, name: str, prefix: str) -> Any:
        copy = type(self._definitions[name])()
        copy.CopyFrom(self._definitions[name])
        copy.signature.name = prefix + name
        return copy

    def _refill(self, module: Module) -> None:
        """Give the ops of the renamed copies their constants, and the Python stacks that only the originals have."""
        entry, missing = module.entry(), set(range(len(self._arrays)))
        for function in module.functions:
            if not (original := self.name if function is entry else function.get(f"tf.{_ORIGINAL}")):
                continue
            stacks = call_stacks(original)
            function.discard(f"tf.{_ORIGINAL}")
            for op in function.walk():
                frames = stacks.get(short_node_name(op.location), ())
                op.location = with_stack(op.location, [FileLocation(*frame) for frame in frames])
                if _NUMBER in op:
                    op["value"] = Dense(self._arrays[op[_NUMBER]], op["value"].type)
                    missing.discard(op[_NUMBER])
                    op.discard(_NUMBER)
        if missing:
            raise entry.error(f"has lost {len(missing)} of its constants in TensorFlow's conversion to MLIR")

    def _is_plain_call(self, node: Any) -> bool:
        called = self._definitions.get(node.attr["f"].func.name) if node.op in _CALLS else None
        return called is not None and not _must_compile(node) and not _must_compile(called)

    def _pass_constants(self, function: Any, prefix: str, holders: Sequence[str]) -> None:
        """Make `function` take every constant as an argument, and hand them all on to the `holders` that it calls."""
        names, types = [f"{prefix}{number}" for number in range(len(self._arrays))], self._types
        for name, type_ in zip(names, types, strict=True):
            function.signature.input_arg.add(name=name, type=type_)
            if "_input_shapes" in function.attr:
                function.attr["_input_shapes"].list.shape.add(unknown_rank=True)
        for node in function.node_def:
            if _NUMBER in node.attr:
                number = node.attr[_NUMBER].i
                for attribute in _NUMBER, "value", "dtype":
                    del node.attr[attribute]
                node.op, node.attr["T"].type = "Identity", types[number]
                node.input.insert(0, names[number])
            elif self._is_plain_call(node) and node.attr["f"].func.name in holders:
                node.attr["f"].func.name = prefix + node.attr["f"].func.name
                count = len(node.attr["Tin"].list.type)
                node.input[:] = [*node.input[:count], *names, *node.input[count:]]
                node.attr["Tin"].list.type.extend(types)


def _must_compile(message: Any) -> bool:
    return MUST_COMPILE in message.attr and bool(message.attr[MUST_COMPILE].b)


def _fresh_prefix() -> str:
    return f"w{secrets.token_hex(8)}_"
