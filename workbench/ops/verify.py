"""What makes a tf op well formed, derived from its facts, its shape rule and its traits.

Programs that TensorFlow accepts must load, however sloppy. So a shape rule counts only for an op that TensorFlow's
dialect verifies by code of its own, and is held against the declared results only where that code looks at them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import combinations
from typing import Any

from workbench.dialects.tf import OpFacts, are_cast_compatible, facts, specs, without_ref
from workbench.dialects.tf.constants import CONSTANT_OPS
from workbench.dialects.tf.facts import HIGHEST_RANK, AttributeConstraint, ValueConstraint, group_sizes
from workbench.dialects.tf.specs import require_compatible
from workbench.ir import (
    I1,
    Dense,
    FunctionType,
    Op,
    Opaque,
    Shape,
    Symbol,
    TensorType,
    Type,
    Value,
    WorkbenchError,
    resolve,
    shapes_agree,
    types_of,
)
from workbench.ir.attributes import DeferredString, spell_attribute
from workbench.ir.registry import DIALECTS, OpSpec
from workbench.ir.types import is_integer
from workbench.ops.arrays import REFUSALS, RequirementError
from workbench.ops.binding import bind
from workbench.ops.control_flow import Branch, Caller, Case, Loop
from workbench.ops.definition import definition
from workbench.ops.infer import apply_rule, partials
from workbench.ops.shape_rules import broadcast, spell_shape, unknown

_KINDS: dict[str, Any] = {"bool": bool, "integer": int, "float": float, "array": tuple, "": object}
_KINDS |= {"string": (str, DeferredString), "symbol": Symbol, "type": Type, "tensor": (Dense, Opaque)}
_LARGEST_CONSTANT = 64
_MOST_REMEMBERED = 20_000
_well_formed: set[tuple[object, ...]] = set()


def _spec(name: str) -> OpSpec | None:
    spec, known = specs.spec(name), facts(name)
    if spec is None or known is None or spec.is_terminator:
        return spec
    has_verifier, uses_symbols = "has_verifier" in known.traits, "uses_symbols" in known.traits
    verify = partial(_verify, known, has_verifier, uses_symbols or bool(spec.terminator))
    return replace(spec, verify=verify, refers_to_symbols=uses_symbols, reads_constants=has_verifier)


def _verify(known: OpFacts, has_verifier: bool, runs_others: bool, op: Op) -> None:
    # A large model repeats a few hundred signatures. Large constants are left out, so as not to keep them alive.
    key = [op._name, op._attributes, *[value._record.type for value in (*op._operands, *op._results)], len(op._results)]
    constants = [*map(_small_constant, op._operands)] if has_verifier else ()
    if (signature := (*key, *constants)) not in _well_formed:
        _verify_facts(op, known)
        if has_verifier:
            _verify_definition(op, known, constants)
        if len(_well_formed) > _MOST_REMEMBERED:
            _well_formed.clear()
        if "constant" not in known.traits or (op.result.type.size or 0) <= _LARGEST_CONSTANT:
            _well_formed.add(signature)
    if runs_others:
        _verify_callees(op, known)


def _small_constant(value: Value) -> Dense | None:
    """The value of an operand that may give sizes or axes."""
    dense = source.get("value") if (source := value.producer(*CONSTANT_OPS)) else None
    return dense if isinstance(dense, Dense) and _is_small_integer(dense.type) else None


@cache
def _is_small_integer(type_: Type) -> bool:
    return is_integer(type_) and (type_.size or 0) <= _LARGEST_CONSTANT


def _verify_facts(op: Op, known: OpFacts) -> None:
    operands, results = known.values[: len(known.operands)], known.values[len(known.operands) :]
    _verify_values(op, "operand", op.operand_types, known.operands, operands)
    _verify_values(op, "result", op.result_types, known.results, results)
    for constraint in known.attributes:
        if constraint.name in op or (constraint.is_required and constraint.name not in known.defaults):
            _verify_attribute(op, constraint)
    for name, default in known.defaults.items():  # Passes and kernels rely on these kinds, though MLIR may not.
        if name in op and isinstance(default, int | float | str):
            op.require(name, _KINDS["string"] if isinstance(default, str) else (int, float))
    same_elements = not {"same_types", "same_elements", "compatible_types"}.isdisjoint(known.traits)
    same_shapes = not {"same_types", "same_shapes", "compatible_types"}.isdisjoint(known.traits)
    for first, second in (
        combinations(dict.fromkeys((*op.operand_types, *op.result_types)), 2) if same_elements or same_shapes else ()
    ):
        if same_elements and not are_cast_compatible(without_ref(first.element), without_ref(second.element)):
            raise op.error(f"needs one element type for its operands and results, but has {first} and {second}")
        if same_shapes and not shapes_agree(first.shape, second.shape):
            raise op.error(f"needs one shape for its operands and results, but has {first} and {second}")
    if "broadcasts" in known.traits:
        verify_broadcast(op)


def _verify_values(
    op: Op, side: str, types: Sequence[Type], names: Sequence[str], constraints: Sequence[ValueConstraint]
) -> None:
    single = sum(not name.endswith("*") for name in names)
    if len(types) < single or (len(types) > single and single == len(names)):
        raise op.error(f"has {len(types)} {side}s, but TensorFlow defines ({', '.join(names)})")
    segments = op.get(f"{side}SegmentSizes")
    sizes = group_sizes(names, len(types), segments) if segments or len(names) - single < 2 else None
    each = [
        (name, rule) for name, rule, size in zip(names, constraints, sizes or (), strict=False) for _ in range(size)
    ]
    for index, (type_, (name, (elements, ranks))) in enumerate(zip(types, each, strict=False)):
        problem = ""
        if (elements and not isinstance(type_, TensorType)) or isinstance(type_, FunctionType):
            problem = "be a tensor"
        elif (
            elements not in ("", "any")
            and without_ref(type_).element.text.partition("<tensor")[0] not in elements.split()
        ):
            problem = f"hold {_either(elements.split())}"
        elif ranks and type_.rank is not None and min(type_.rank, HIGHEST_RANK) not in ranks:
            problem = f"have a rank of {f'{ranks[0]} or more' if HIGHEST_RANK in ranks else _either(ranks)}"
        if problem:
            raise op.error(f"has {type_} as {side} #{index} ('{name.rstrip('*')}'), which must {problem}")


def _verify_attribute(op: Op, constraint: AttributeConstraint) -> None:
    name, kind, _, choices, minimum = constraint
    item, _, whole = kind.rpartition(" ")
    value = op.require(name, _KINDS[whole])
    problem = ""
    if item and not all(isinstance(entry, _KINDS[item]) for entry in value):
        problem = f"hold only {item}s"
    elif choices and value not in choices:
        problem = f"be {_either(choices)}"
    elif minimum is not None and (len(value) if whole == "array" else value) < minimum:
        problem = f"have at least {minimum} entries" if whole == "array" else f"be at least {minimum}"
    if problem:
        raise op.error(f"has {name} = {spell_attribute(value)}, which must {problem}")


def _either(choices: Sequence[object]) -> str:
    return " or ".join(filter(None, [", ".join(map(str, choices[:-1])), str(choices[-1])]))


def verify_broadcast(op: Op) -> None:
    """Raise unless the operands of `op` broadcast to its result."""
    try:
        shape = broadcast(*[type_.shape for type_ in op.operand_types if type_.shape is not None])
    except RequirementError as error:
        raise _refusal(op, error) from None
    # An unranked operand may add dimensions in front, and MLIR never looks at those.
    leading = (None,) * max((op.result_types[0].rank or 0) - len(shape or ()), 0)
    if shape and not any(type_.shape is None for type_ in op.operand_types):
        _require_shapes(op, [leading + shape])


def _refusal(op: Op, error: RequirementError) -> WorkbenchError:
    return op.error(f"cannot take ({', '.join(map(str, op.operand_types))}): {error}")


def _require_shapes(op: Op, shapes: Sequence[Shape | None]) -> None:
    for index, (type_, shape) in enumerate(zip(op.result_types, shapes, strict=False)):
        if not shapes_agree(type_.shape, shape):
            raise op.error(f"has {type_} as result #{index}, but its operands give the shape {spell_shape(shape)}")


def _verify_definition(op: Op, known: OpFacts, constants: Sequence[Dense | None]) -> None:
    defined = definition(op.name)
    if defined.verify:
        defined.verify(op)
    if defined.verify or defined.shape is None:
        return
    values = {index: dense.array for index, dense in enumerate(constants) if dense is not None}
    try:
        results = apply_rule(bind(op), partials(op, values))
    except RequirementError as error:
        raise _refusal(op, error) from None
    except REFUSALS:  # The rule states no requirement that is broken. If the kernel has one, running reports it.
        return
    shapes = [result.shape for result in results]
    if defined.waives and not values.keys() >= set(bind(op).constants):
        # TensorFlow's verifier holds a slice's sizes against its result only if it knows all the bounds.
        shapes = [unknown(result.rank) for result in results]
    if "checks_result_shapes" in known.traits and all(type_.is_static for type_ in op.operand_types + op.result_types):
        _require_shapes(op, shapes)


def _verify_callees(op: Op, known: OpFacts) -> None:
    for value in map(op.get, known.inherent if "uses_symbols" in known.traits else ()):
        for symbol in value if isinstance(value, tuple) else [value]:
            if isinstance(symbol, Symbol):
                resolve(op, symbol)
    if loop := Loop.of(op):
        _verify_loop(loop)
    elif branch := Branch.of(op):
        _verify_branch(branch)
    elif caller := Caller.of(op):
        for name, arguments, _ in _signatures(op):
            if len(caller.inputs) != len(arguments):
                raise op.error(f"passes {len(caller.inputs)} values, but {name} takes {len(arguments)}")


def _signatures(op: Op) -> Iterator[tuple[str, Sequence[Type], Sequence[Type]]]:
    """A name, the argument types and the result types of each function or region that `op` runs."""
    for function in caller.callees if (caller := Caller.of(op)) else ():
        yield f"@{function.symbol}", function.signature.inputs, function.signature.results
    for index, region in enumerate(op.regions):
        yield f"region {index}", types_of(region.block.arguments), region.block.terminator.operand_types


def _verify_branch(branch: Branch) -> None:
    op, signatures = branch.op, list(_signatures(branch.op))
    if not signatures:
        raise op.error("needs at least one branch")
    if isinstance(branch, Case) and branch.selector.type.rank:
        raise op.error(f"needs a scalar as its branch index, not {branch.selector.type}")
    for name, arguments, results in signatures:
        require_compatible(op, "inputs", types_of(branch.inputs), f"arguments of {name}", arguments)
        require_compatible(op, "results", op.result_types, f"results of {name}", results)
    for (name, arguments, _), (other, theirs, _) in combinations(signatures, 2):
        require_compatible(op, f"arguments of {name}", arguments, f"arguments of {other}", theirs)


def _verify_loop(loop: Loop) -> None:
    op = loop.op
    (condition, tested, verdict), (body, given, returned) = _signatures(op)
    if len(verdict) != 1 and not (op.regions and len(verdict) == 1 + len(op.operands)):
        raise op.error(
            f"needs one result from its condition, {condition}" + ", or that and every loop value" * bool(op.regions)
        )
    if op.regions and not are_cast_compatible(verdict[0], TensorType((), I1)):
        raise op.error(f"needs a tensor<i1> from its condition, not {verdict[0]}")
    carried = {"results": op.result_types, f"arguments of {condition}": tested, f"arguments of {body}": given}
    for first, second in combinations({**carried, f"results of {body}": returned}.items(), 2):
        require_compatible(op, *first, *second)
    # With `shape_invariant`, a value may leave the loop in another shape than it came in.
    for name, types in list(carried.items())["shape_invariant" in op :]:
        require_compatible(op, "operands", op.operand_types, name, types)


DIALECTS["tf"] = _spec
