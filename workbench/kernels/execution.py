"""Running one op: on the host, or under JAX's tracing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.ir import Op, WorkbenchError, resolve, type_of
from workbench.kernels.arrays import Array, DType, Library, require, widened
from workbench.kernels.binding import Binding, bind, needs_64_bits
from workbench.kernels.handles import HANDLES, Reference, Variable
from workbench.kernels.lazy_jax import jax, jnp, kernel_settings, on_host_device
from workbench.kernels.numerics import flushing_denormals
from workbench.kernels.registry import VALUE

if TYPE_CHECKING:
    from workbench.kernels.calls import Context

Frozen = tuple[int, DType, tuple[int, ...], bytes]
"""An operand's index and value, in a form that can be hashed."""


def evaluate(op: Op, operands: Sequence[Any], context: Context | None = None) -> list[Any]:
    """The results of `op` as TensorFlow's CPU kernel gives them: NumPy arrays, variables, lists and optionals."""
    binding = bind(op)
    kernel = binding.kernel
    with _errors_at(op, operands), np.errstate(all="ignore"):
        kept = binding.groups.get("ref")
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
    binding = bind(op)
    if binding.kernel.host_only:
        raise op.error(f"cannot be compiled: it {binding.kernel.host_only}")
    for index, constraint in binding.needs_of(op).items():
        if constraint is VALUE and isinstance(operands[index], jax.core.Tracer):
            name = next(name for name in binding.groups if index in binding.indices(name))
            raise op.error(f"needs the value of its operand '{name}' at compile time")
    with _errors_at(op, operands), kernel_settings(needs_64_bits(op)):
        return call(binding, _on_device(binding, operands), jnp, op, context)


def call(
    binding: Binding, operands: Sequence[Any], xp: Library, op: Op | None = None, context: Context | None = None
) -> list[Any]:
    """Call the kernel on arrays of the library `xp`."""
    operands = [Variable(value) if index in binding.variables else value for index, value in enumerate(operands)]
    if binding.kernel.widens:
        operands = [value if isinstance(value, HANDLES) else widened(value) for value in operands]
    supplied = {"xp": xp, "op": op, "context": context}
    keywords = dict(binding.keywords)
    if binding.depends_on_op:
        from workbench.kernels.calls import Context

        assert op is not None
        supplied["context"] = context = context or Context()
        for name, symbol in binding.functions.items():
            keywords[name] = partial(_call_function, context, resolve(op, symbol))
    keywords.update({name: supplied[name] for name in binding.supplied})
    returned = binding.kernel.function(*binding.arguments(operands), **keywords)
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


def _call_function(context: Context, function: Any, *arguments: Array) -> list[Array]:
    return context.call(function, arguments)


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
def _errors_at(op: Op, operands: Sequence[Any]) -> Iterator[None]:
    try:
        yield
    except WorkbenchError:
        raise
    except Exception as error:  # NumPy, JAX and users' kernels each refuse operands with errors of their own.
        types = ", ".join(map(_describe, operands))
        reason = str(error).strip() or type(error).__name__
        raise op.error(f"failed on ({types}): {reason}" if types else f"failed: {reason}") from error


def _describe(value: Any) -> str:
    return str(type_of(value)) if hasattr(value, "shape") else type(value).__name__
