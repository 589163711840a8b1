"""From an op's operands and attributes to the arguments of its kernel or shape rule."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, get_origin
from weakref import WeakKeyDictionary

from workbench.dialects.tf import ShapeAttribute, facts, without_ref
from workbench.dialects.tf.facts import group_sizes
from workbench.ir import Dense, Dictionary, Op, Symbol, Type
from workbench.ir.attributes import spell_attribute
from workbench.ops.arrays import WIDE_TYPES, DType
from workbench.ops.definition import VALUE, Constraint, OpDef, definition

UPDATE = "workbench.update"
"""A variable op as a pure function: it takes the values of its `variables`, and also returns their new ones."""

SUPPLIED = ("xp", "op", "context")
"""Parameters whose arguments differ from call to call."""


@dataclass(frozen=True, eq=False)
class Binding:
    """How to call the kernel and shape rule of all ops with one name, attributes, operand count and result types."""

    definition: OpDef
    groups: Mapping[str, int | slice]
    """For each operand parameter, which operands it gets."""
    attributes: Mapping[str, Any]
    results: tuple[Type, ...]
    """The kernel's own, without the new values of `variables`."""
    variables: tuple[int, ...]

    def arguments(self, operands: Sequence[Any]) -> list[Any]:
        operands = list(operands)
        arguments = [operands[group] for group in self.groups.values()]
        return [*arguments[:-1], *arguments[-1]] if self._has_star_parameter else arguments

    def indices(self, parameter: str) -> range:
        group = self.groups[parameter]
        return range(group.start, group.stop) if isinstance(group, slice) else range(group, group + 1)

    def needs_of(self, op: Op) -> Mapping[int, Constraint]:
        if self.definition.waives is None:
            return self.needs
        waived = {index for name in self.definition.waives(op) for index in self.indices(name)}
        return {index: constraint for index, constraint in self.needs.items() if index not in waived}

    def _keywords_for(self, function: Callable[..., Any] | None) -> dict[str, Any]:
        """The arguments that `function` takes by name, except the `SUPPLIED` ones."""
        keywords: dict[str, Any] = {}
        for position, parameter in enumerate(_parameters(function) if function else ()):
            is_positional = parameter.kind < parameter.KEYWORD_ONLY
            if parameter.kind is parameter.VAR_POSITIONAL or (is_positional and position < len(self.groups)):
                continue
            if parameter.kind is parameter.VAR_KEYWORD:
                keywords |= {name: _plain(value) for name, value in self.attributes.items() if _is_meaningful(name)}
            elif parameter.name == "results" or (parameter.name == "dtype" and self.results):
                keywords[parameter.name] = self.results if parameter.name == "results" else self.dtypes[0]
            elif parameter.name in self.attributes:
                keywords[parameter.name] = _plain(self.attributes[parameter.name])
            elif parameter.name not in SUPPLIED and parameter.default is parameter.empty:
                raise ValueError(f"the attribute '{parameter.name}' is missing")
        return keywords

    @cached_property
    def keywords(self) -> Mapping[str, Any]:
        return self._keywords_for(self.definition.compute)

    @cached_property
    def rule_keywords(self) -> Mapping[str, Any]:
        return self._keywords_for(self.definition.shape)

    @cached_property
    def supplied(self) -> tuple[str, ...]:
        return tuple(name for name in SUPPLIED if name in self.definition.parameters)

    @cached_property
    def functions(self) -> Mapping[str, Symbol]:
        taken = {name: self.attributes.get(name) for name in self.definition.parameters}
        return {name: value for name, value in taken.items() if isinstance(value, Symbol)}

    @cached_property
    def depends_on_op(self) -> bool:
        """Whether results depend on more than operands and attributes, so that nothing may be cached."""
        return bool(self.functions) or "op" in self.supplied or "context" in self.supplied

    @cached_property
    def needs(self) -> Mapping[int, Constraint]:
        needed = self.definition.needs.items()
        return {index: constraint for name, constraint in needed if name in self.groups for index in self.indices(name)}

    @cached_property
    def constants(self) -> tuple[int, ...]:
        """The operands whose values must be known."""
        return tuple(index for index, constraint in self.needs.items() if constraint is VALUE)

    @cached_property
    def dtypes(self) -> tuple[DType | None, ...]:
        return tuple(without_ref(type_).dtype for type_ in self.results)

    @cached_property
    def identity(self) -> tuple[object, ...]:
        """Equal for bindings that compute the same, whatever their other attributes and declared shapes."""
        used = [spell_attribute(self.attributes[name]) for name in self.keywords if name in self.attributes]
        results = self.results if "results" in self.keywords else self.dtypes
        return (self.definition, results, self.variables, repr(self.groups), *self.keywords, *used)

    @cached_property
    def _has_star_parameter(self) -> bool:
        return any(
            _is_starred(parameter) for name, parameter in self.definition.parameters.items() if name in self.groups
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Binding) and self.identity == other.identity

    def __hash__(self) -> int:
        return hash(self.identity)


_bindings: WeakKeyDictionary[Dictionary, dict[object, Binding]] = WeakKeyDictionary()


def bind(op: Op) -> Binding:
    """The binding of `op`; an error at `op` if it has the wrong number of operands."""
    defined, variables, results = computing_definition(op), (), op.result_types
    if op.name == UPDATE:
        variables = tuple(op.require("variables", tuple))
        results = results[: len(results) - len(variables)]
    alike = _bindings.setdefault(op.attributes, {})
    key = (defined, len(op.operands), results, variables)
    if key not in alike:
        attributes = {**defined.facts.defaults, **op.attributes}
        alike[key] = Binding(defined, _operand_groups(op, defined), attributes, results, variables)
    return alike[key]


def computing_definition(op: Op) -> OpDef:
    """The definition that says what `op` computes: its own, or that of the op which an update wraps."""
    return definition(op.require("op", str) if op.name == UPDATE else op.name)


def needs_64_bits(op: Op) -> bool:
    """Whether `op` must be compiled with 64-bit types on, which also makes the counters and indices of JAX wide."""
    binding = bind(op)
    types = (*op.operand_types, *op.result_types)
    return binding.definition.uses_64_bits or binding.depends_on_op or any(type_.dtype in WIDE_TYPES for type_ in types)


def _operand_groups(op: Op, defined: OpDef) -> dict[str, int | slice]:
    """Which operands go to each parameter. TensorFlow's declaration of the op decides, or else the kernel's."""
    count, declared = len(op.operands), facts(defined.name)
    positional = [parameter for parameter in defined.parameters.values() if parameter.kind < parameter.KEYWORD_ONLY]
    if declared and not any(map(_is_starred, positional)):
        pattern = list(declared.operands)
    else:
        pattern = [parameter.name + "*" * _takes_list(defined, parameter) for parameter in positional]
        pattern = pattern if any(name.endswith("*") for name in pattern) else pattern[:count]
    names = [parameter.name for parameter in positional] if defined.compute else [name.rstrip("*") for name in pattern]
    sizes = group_sizes(pattern, count, op.get("operandSegmentSizes") if declared else None)
    if sizes is None or len(names) < len(pattern):
        raise op.error(f"has {count} operands, but takes ({', '.join(pattern if sizes is None else names)})")
    groups: dict[str, int | slice] = {}
    start = 0
    for parameter, name, size in zip(names, pattern, sizes, strict=False):
        groups[parameter] = slice(start, start + size) if name.endswith("*") else start
        start += size
    return groups


@cache
def _parameters(function: Callable[..., Any]) -> tuple[inspect.Parameter, ...]:
    return tuple(inspect.signature(function).parameters.values())


def _is_starred(parameter: inspect.Parameter) -> bool:
    return parameter.kind is parameter.VAR_POSITIONAL


def _is_meaningful(attribute: str) -> bool:
    """Whether it can bear on what the op computes, unlike `device` and markers such as `_xla_outside_compilation`."""
    return attribute not in ("device", "variables", *SUPPLIED) and not attribute.startswith("_")


def _takes_list(defined: OpDef, parameter: inspect.Parameter) -> bool:
    annotation = parameter.annotation
    if isinstance(annotation, str):
        annotation = inspect.get_annotations(defined.compute, eval_str=True)[parameter.name]  # type: ignore[arg-type]
    return _is_starred(parameter) or (get_origin(annotation) or annotation) in (list, Sequence)


def _plain(value: object) -> Any:
    # NumPy and JAX let a Python number take the type of the array beside it, but not one of a subclass.
    match value:
        case bool():
            return value
        case int():
            return int(value)
        case float():
            return float(value)
        case tuple():
            return tuple(map(_plain, value))
        case Dense():
            return value.array
        case ShapeAttribute():
            return value.shape
    return value
