"""Running one op: on the host, or under JAX's tracing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import numpy as np

from workbench.ir import (
    Block,
    Function,
    InvalidArgumentError,
    KernelError,
    Op,
    Type,
    UnsupportedError,
    Value,
    WorkbenchError,
    resolve,
    type_of,
)
from workbench.ops.arrays import REFUSALS, Array, DType, Library, require, widened
from workbench.ops.binding import Binding, bind, computing_definition, needs_64_bits
from workbench.ops.context import Context
from workbench.ops.control_flow import Branch, ControlFlow, If, Loop, Wrapper
from workbench.ops.definition import VALUE, Random, definition
from workbench.ops.handles import HANDLES, Reference, Variable
from workbench.ops.interfaces import TakesReference
from workbench.ops.lazy_jax import jax, jnp, kernel_settings, lax, on_host_device
from workbench.ops.numerics import flushing_denormals
from workbench.ops.shape_rules import like_all

Frozen = tuple[int, DType, tuple[int, ...], bytes]
"""An operand's index and value, in a form that can be hashed."""


def evaluate(op: Op, operands: Sequence[Any], context: Context | None = None) -> list[Any]:
    """The results of `op` as TensorFlow's CPU kernel gives them: NumPy arrays, variables, lists and optionals."""
    binding = _bind_kernel(op)
    kernel = binding.definition
    with errors_at(op, operands), np.errstate(all="ignore"):
        kept = 0 if op.has(TakesReference) else None
        values = [
            _on_host(value.read() if isinstance(value, Reference) and index != kept else value, kernel.forwards)
            for index, value in enumerate(operands)
        ]
        if kernel.host_only or kernel.forwards:
            results = call(binding, values, np, op, context)
        elif "xp" in binding.supplied:
            with flushing_denormals():
                results = call(binding, values, np, op, context)
        elif binding.depends_on_op or any(isinstance(value, HANDLES) or value.dtype == object for value in values):
            with on_host_device():
                results = call(binding, _on_device(binding, values), jnp, op, context)
        else:
            with on_host_device():
                results = _compiled(binding, freeze(binding, values))(*without_constants(binding, values))
        return [_on_host(result, kernel.forwards) for result in results]


def trace(op: Op, operands: Sequence[Any], context: Context | None = None) -> list[Any]:
    """The results of `op` as XLA computes them. Operands are JAX arrays, but NumPy ones where it needs a VALUE."""
    binding = _bind_kernel(op)
    if binding.definition.host_only:
        raise op.error(f"cannot be compiled: it {binding.definition.host_only}", UnsupportedError)
    for index, constraint in binding.needs_of(op).items():
        if constraint is VALUE and isinstance(operands[index], jax.core.Tracer):
            name = next(name for name in binding.groups if index in binding.indices(name))
            raise op.error(f"needs the value of its operand '{name}' at compile time")
    with errors_at(op, operands), kernel_settings(needs_64_bits(op)):
        return call(binding, _on_device(binding, operands), jnp, op, context)


def call(
    binding: Binding, operands: Sequence[Any], xp: Library, op: Op | None = None, context: Context | None = None
) -> list[Any]:
    """Call the kernel on arrays of the library `xp`."""
    operands = [Variable(value) if index in binding.variables else value for index, value in enumerate(operands)]
    if binding.definition.widens:
        operands = [value if isinstance(value, HANDLES) else widened(value) for value in operands]
    if binding.definition.shape is like_all:  # The libraries would broadcast.
        require(len({value.shape for value in operands}) == 1, "all operands must have the same shape")
    supplied = {"xp": xp, "op": op, "context": context}
    keywords = dict(binding.keywords)
    if binding.depends_on_op:
        assert op is not None
        supplied["context"] = context = context or Context()
        for name, symbol in binding.functions.items():
            keywords[name] = traceable(resolve(op, symbol), context)
    keywords.update({name: supplied[name] for name in binding.supplied})
    assert binding.definition.compute is not None
    returned = binding.definition.compute(*binding.arguments(operands), **keywords)
    results = [] if returned is None else list(returned) if isinstance(returned, list | tuple) else [returned]
    expected = len(binding.results)
    require(len(results) == expected, f"the kernel gives {len(results)} results where the op has {expected}")
    converted = [_converted(result, dtype) for result, dtype in zip(results, binding.dtypes, strict=True)]
    return [*converted, *[operands[index].value for index in binding.variables]]


def freeze(binding: Binding, operands: Sequence[Any]) -> tuple[Frozen, ...]:
    values = [(index, operands[index]) for index in binding.constants]
    return tuple((index, value.dtype, value.shape, value.tobytes()) for index, value in values)


def without_constants(binding: Binding, operands: Sequence[Any]) -> list[Any]:
    return [None if index in binding.constants else value for index, value in enumerate(operands)]


def specialized(binding: Binding, constants: tuple[Frozen, ...], op: Op | None = None) -> Callable[..., list[Array]]:
    """The kernel as a JAX function of the op's operands, with None in place of each constant."""

    def run(*operands: Array) -> list[Array]:
        values = list(operands)
        for index, dtype, shape, data in constants:
            values[index] = np.frombuffer(data, dtype).reshape(shape)
        return call(binding, values, jnp, op)

    return run


@lru_cache(maxsize=4096)
def _compiled(binding: Binding, constants: tuple[Frozen, ...]) -> Any:
    from workbench.xla import jaxlib

    return jax.jit(specialized(binding, constants), compiler_options=jaxlib.CPU_FLAGS)


def _bind_kernel(op: Op) -> Binding:
    if (defined := computing_definition(op)).compute is None:
        raise op.error(f'has no kernel; add one with @workbench.kernels.kernel("{defined.name}")', UnsupportedError)
    return bind(op)


def traceable(function: Function, context: Context) -> Callable[..., list[Array]]:
    """Return a function of tf ops as one that JAX can trace."""
    return partial(_trace_block, function.body, context, {})


def _trace_block(block: Block, context: Context, values: dict[Value, Any], *arguments: Array) -> list[Array]:
    """What `block` yields under JAX's tracing. This is how a kernel calls a function, such as a reducer."""
    values.update(zip(block.arguments, arguments, strict=False))
    for op in block.ops_without_terminator:
        # Control tokens come last, and have no values.
        operands = [values[operand] for operand in op.operands if operand in values]
        values.update(zip(op.results, _trace_op(op, operands, context, values), strict=False))
    return [values[operand] for operand in block.terminator.operands if operand in values]


def _trace_op(op: Op, operands: list[Array], context: Context, values: dict[Value, Any]) -> Sequence[Array]:
    flow = ControlFlow.of(op)
    blocks = flow.blocks if flow else [op.body] if op.has(Wrapper) else []
    bodies = [partial(_trace_block, block, context, values) for block in blocks]
    if isinstance(flow, Branch):
        choice, *arguments = operands
        index = jnp.where(choice, 0, 1) if isinstance(flow, If) else jnp.where(choice < 0, len(bodies) - 1, choice)
        return list(lax.switch(index, bodies, *arguments))
    if isinstance(flow, Loop):
        condition, body = bodies

        def test(state: list[Array]) -> tuple[Array, list[Array]]:
            predicate, *forwarded = condition(*state)
            return predicate != 0, forwarded or state

        return list(lax.while_loop(lambda tested: tested[0], lambda tested: test(body(*tested[1])), test(operands))[1])
    if bodies:
        return bodies[0](*operands)
    needed = bind(op).needs if definition(op.name).compute else {}
    known = [np.zeros(x.shape, bool) if needed.get(index, VALUE) < VALUE else x for index, x in enumerate(operands)]
    if all(isinstance(value, np.ndarray) for value in known) and not op.has(Random):
        with jax.ensure_compile_time_eval():
            return evaluate(op, known, context)
    return trace(op, operands, context)


def _on_host(value: Any, may_stay: bool) -> Any:
    if isinstance(value, Variable) and not may_stay and hasattr(value.value, "devices"):
        value.value = np.asarray(value.value)
    if isinstance(value, HANDLES) or (may_stay and hasattr(value, "devices")):
        return value
    array = np.asarray(value, object if isinstance(value, bytes) else None)
    return array.astype(object) if array.dtype.kind == "S" else array


def _on_device(binding: Binding, operands: Sequence[Any]) -> list[Any]:
    unchanged = (*HANDLES, jax.core.Tracer)
    return [
        value if isinstance(value, unchanged) else (np if index in binding.constants else jnp).asarray(value)
        for index, value in enumerate(operands)
    ]


def _converted(result: Any, dtype: DType | None) -> Any:
    if dtype is None or isinstance(result, HANDLES):
        return result
    if not hasattr(result, "dtype"):
        return np.asarray(result, dtype)
    return result if result.dtype == dtype else result.astype(dtype)


@contextmanager
def errors_at(op: Op, operands: Sequence[Any]) -> Iterator[None]:
    """Turn whatever is raised inside into an error at `op` that shows the types of `operands`."""
    try:
        yield
    except WorkbenchError:
        raise
    except Exception as error:
        types = ", ".join(map(_describe, operands))
        reason = str(error).strip() or type(error).__name__
        kind = InvalidArgumentError if isinstance(error, REFUSALS) else KernelError
        raise op.error(f"failed on ({types}): {reason}" if types else f"failed: {reason}", kind) from error


def _describe(value: Any) -> str:
    if isinstance(value, Type):
        return str(value)
    return str(type_of(value)) if hasattr(value, "shape") else type(value).__name__
