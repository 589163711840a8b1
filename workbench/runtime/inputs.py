"""Checking what a caller passes against the entry function's arguments."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from workbench.analysis.value_flow import flows
from workbench.dialects import hlo
from workbench.dialects.tf import HandleType, held_type, is_resource, without_ref
from workbench.dialects.tf.variables import variable_element
from workbench.dialects.tf_device import Replicate
from workbench.dialects.tf_executor import YIELD
from workbench.ir import (
    STRING,
    Function,
    Op,
    TensorType,
    TupleType,
    Type,
    Value,
    WorkbenchError,
    element_type,
    is_float,
    is_integer,
    reachable_functions,
    shapes_agree,
    to_bytes,
)
from workbench.ops.handles import HANDLES, ForeignValue, Reference, StaticTable, Variable, unshared
from workbench.runtime.donation import ResidentVariable


class Parameter:
    """An argument of the entry function, and how a caller's value becomes its value."""

    def __init__(self, argument: Value, type_: Type | None) -> None:
        """`type_` is that of the tensor, or of what the variable holds."""
        self.argument = argument
        self.is_reference = without_ref(argument.type) is not argument.type
        self.is_variable = self.is_reference or is_resource(argument.type)
        self.is_leaf = isinstance(argument.type, TupleType)
        """Whether it is one of the arrays in a tuple argument."""
        self.type = type_
        self._dtype = self.type.dtype if self.type else None
        self._is_text = self.type is not None and self.type.element is STRING
        self._shape = self.type.shape if self.type else None

    def accept(self, given: Any) -> Any:
        """Return the argument's value. It shares no memory with `given`, which the caller may reuse."""
        if isinstance(given, ForeignValue | StaticTable) and isinstance(self.argument.type.element, HandleType):
            return given
        if not self.is_variable:
            return unshared(self._tensor(given.value if isinstance(given, Variable) else given))
        if not isinstance(given, Variable):
            return (Reference if self.is_reference else Variable)(self._tensor(given), f"arg{self.argument.index}")
        if not isinstance(given, ResidentVariable) and given.value is not None:
            given.value = self._tensor(given.value)
        return given

    def _tensor(self, given: Any) -> Any:
        is_array = isinstance(given, np.ndarray) or hasattr(given, "devices")
        if is_array and given.dtype == self._dtype and given.shape == self._shape and not self._is_text:
            return given
        if isinstance(given, HANDLES) and self.type and self._dtype is None:
            return given
        try:
            array = given if is_array else np.asarray(given, object if self._is_text else None)
            array = self._converted(array, is_literal=not hasattr(given, "dtype"))
        except (ValueError, TypeError, KeyError) as problem:
            raise self._error(f"a {type(given).__name__} that is no such tensor: {problem}") from None
        if not shapes_agree(array.shape, self._shape):
            raise self._error(f"an array of shape {list(array.shape)}")
        return array

    def _converted(self, array: Any, is_literal: bool) -> Any:
        if array.dtype.kind in "SUO":
            array = _strings(array)
        elif len(array.dtype.names or ()) == 1:  # TensorFlow's NumPy types for quantized numbers.
            array = array[array.dtype.names[0]]
        elif not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder("="))
        wanted, element = self._dtype, element_type(array.dtype)
        if self.type is None:  # Python's floats mean what they mean to TensorFlow.
            return array.astype(np.float32) if is_literal and is_float(element) else array
        if array.dtype == wanted:
            return array
        if wanted is not None and not self._is_text and element is not STRING:
            converted = np.asarray(array).astype(wanted) if array.dtype.kind != "c" or wanted.kind == "c" else array
            is_exact = np.array_equal(converted, array)
            is_rounded = is_float(self.type) or wanted.kind == "c"
            # NumPy's files have no bfloat16, 8-bit floats or 4-bit integers, so those come in a wider type.
            is_widened = wanted.isbuiltin == 2 and (array.dtype == np.float32 if is_rounded else is_integer(element))
            if (is_literal or is_widened) and converted.dtype == wanted and (is_exact or is_rounded):
                return converted
        raise self._error(f"an array of {'strings' if element is STRING else array.dtype}")

    def _error(self, given: str) -> WorkbenchError:
        kind = "a variable" if self.is_variable else "a tensor"
        expected = f"{kind} of type {self.type}" if self.type else kind
        function = self.argument.block.parent
        assert function is not None
        return WorkbenchError(f"argument {self.argument.index} is {expected}, but gets {given}", function.location)


def accept_inputs(function: Function, parameters: Sequence[Parameter], inputs: Sequence[Any]) -> list[Any]:
    """Return a value for each parameter. A tuple argument takes a tuple, or its leaves one after the other."""
    if any(isinstance(given, tuple) for given in inputs):
        leaves = list(_leaves(inputs))
        ranks = [parameter.type.rank if parameter.type else None for parameter in parameters]
        # Otherwise a tuple spells an array.
        inputs = leaves if [getattr(leaf, "ndim", 0) for leaf in leaves] == ranks else inputs
    if len(inputs) != len(parameters):
        types = ", ".join(
            str(parameter.type if parameter.is_leaf else parameter.argument.type) for parameter in parameters[:8]
        )
        listed = f" ({types}{', ...' * (len(parameters) > 8)})" if parameters else ""
        message = f"@{function.symbol} takes {len(parameters)} inputs{listed}, but gets {len(inputs)}"
        raise WorkbenchError(message, function.location)
    return [parameter.accept(given) for parameter, given in zip(parameters, inputs, strict=True)]


def describe_input(function: Function, index: int) -> str:
    """Return words such as `input 1 ("labels")`, with the name that TensorFlow knew the argument by, if any."""
    nodes = str(function.get("tf.entry_function", {}).get("inputs", "")).split(",")
    node = nodes[index] if len(nodes) == len(function.arguments) else ""
    name = function.argument_attributes[index].get("tf._user_specified_name", node)
    described = f"{'the variable at ' * is_resource(function.arguments[index].type)}input {index}"
    # TensorFlow calls every captured variable "resource", but names its node after the first op to use it.
    if name == "resource" and node:
        return f'{described} (first used by "{node.removesuffix("_resource")}")'
    return f'{described} ("{name}")' if name else described


def _leaves(inputs: Sequence[Any]) -> Iterator[Any]:
    for given in inputs:
        yield from _leaves(given) if isinstance(given, tuple) else [given]


def parameters_of(function: Function) -> list[Parameter]:
    types = [held_type(type_) if is_resource(type_) else without_ref(type_) for type_ in function.signature.inputs]
    forwards = _forwarded_handles(function) if None in types else {}
    pairs = zip(function.arguments, types, strict=True)
    return [
        Parameter(argument, leaf)
        for argument, type_ in pairs
        for leaf in (hlo.leaves(type_) if type_ else [_type_in_use(argument, forwards)])
    ]


def _forwarded_handles(function: Function) -> dict[Value, list[Value]]:
    """For each resource handle, the values that it is passed on as."""
    forwards: dict[Value, list[Value]] = {}
    for op in (op for holder in (function, *reachable_functions([function])) for op in holder.walk()):
        pairs: Iterable[tuple[Value, Value]] = flows(op)
        if op.name == YIELD and op.parent:
            pairs = zip(op.operands, op.parent.results, strict=False)
        elif op.name.startswith(("tf.TPUReplicatedInput", "tf.TPUPartitionedInput")):
            pairs = [(operand, op.result) for operand in op.operands]
        elif isinstance(op, Replicate):
            pairs = [(operand, argument) for argument in op.body.arguments for operand in op.operands_of(argument)]
        for source, target in pairs:
            if is_resource(source.type):
                forwards.setdefault(source, []).append(target)
    return forwards


def handle_users(function: Function, index: int) -> list[Op]:
    """Return the ops that are given the resource argument at `index`, directly or after it was passed on."""
    return list(_users(function.arguments[index], _forwarded_handles(function)))


def _users(handle: Value, forwards: Mapping[Value, Sequence[Value]]) -> Iterator[Op]:
    aliases, seen = [handle], {handle}
    for alias in aliases:
        yield from alias.users
        aliases += [target for target in forwards.get(alias, ()) if target not in seen]
        seen.update(forwards.get(alias, ()))


def _type_in_use(handle: Value, forwards: Mapping[Value, Sequence[Value]]) -> Type | None:
    """The element type that is read from or written to a handle which does not say what it holds."""
    element = next(filter(None, map(variable_element, _users(handle, forwards))), None)
    return element and TensorType(None, element)


def _strings(array: Any) -> Any:
    items = [to_bytes(item) if isinstance(item, str) else item for item in array.ravel().tolist()]
    if not all(isinstance(item, bytes) for item in items):
        raise ValueError("it holds objects that are neither numbers nor strings")
    return np.array(items, object).reshape(array.shape)
