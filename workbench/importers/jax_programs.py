"""A JAX function with examples, a `Traced`, a `Lowered` or an `Exported`. TensorFlow is not needed."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np

from workbench.dialects.stablehlo import TOKEN
from workbench.importers.python_locations import jax_position, shorten_jax_locations
from workbench.interrupts import deferred_interrupts
from workbench.ir import (
    I32,
    UNKNOWN,
    Builder,
    Dense,
    Function,
    Integer,
    Module,
    Sample,
    TensorType,
    WorkbenchError,
    element_type,
)
from workbench.runtime.inputs import accept_inputs, parameters_of
from workbench.xla import jaxlib
from workbench.xla.signatures import refine_shapes

with deferred_interrupts():
    import jax

_WIDE_TYPES = ("float64", "int64", "uint64", "complex128")

Call = Callable[[Sequence[Any]], Any]
"""From the leaves of the arguments, with PRNG keys as their data, to the pytree that JAX computes."""


def load_jax(source: Any, examples: Sequence[Any], keywords: Mapping[str, Any]) -> Module:
    """Return a module whose entry takes the leaves of the arguments that are not static, and returns leaves."""
    jaxlib.prepare_jax()
    if isinstance(source, jax.export.Exported):
        return _load_exported(source, examples, keywords)
    if isinstance(source, jax.stages.Compiled):
        raise WorkbenchError("a Compiled has no StableHLO; load its Lowered, or give its as_text() to wb.parse")
    if isinstance(source, jax.stages.Traced):
        with _reporting(f"JAX cannot lower {source.fun_name}"):
            source = source.lower()
    if isinstance(source, jax.stages.Lowered):
        return _load_lowered(source, examples, keywords)
    function = source if hasattr(source, "lower") else jax.jit(source)
    name = getattr(source, "__name__", type(source).__name__)
    with _reporting(f"JAX cannot trace {name} with {'these' if examples or keywords else 'no'} examples"):
        lowered = function.lower(*examples, **keywords)
    if not isinstance(lowered, jax.stages.Lowered):
        raise WorkbenchError(f"{name} is not one of JAX's own jitted functions; wrap it in jax.jit")
    positional, named = lowered.args_info
    static = {index % len(examples) for index in jaxlib.static_positions(function) if examples}
    dynamic = [value for index, value in enumerate(examples) if index not in static or len(positional) == len(examples)]
    return _load_lowered(lowered, dynamic, {key: keywords[key] for key in named})


def load_serialized_export(data: bytes, file: str) -> Module:
    """Return the module in what `Exported.serialize` wrote."""
    with _reporting(f"cannot read {file} as a JAX export"):
        exported = jax.export.deserialize(bytearray(data))
    return load_jax(exported, (), {})


def _load_lowered(lowered: Any, examples: Sequence[Any], keywords: Mapping[str, Any]) -> Module:
    module, convention = jaxlib.from_mlir(lowered.compiler_ir("stablehlo")), jaxlib.calling_convention(lowered)
    described = jax.tree.leaves(lowered.args_info)
    _take_leaves(module.entry("main"), convention.constants, convention.kept, described)
    compiled = cache(lowered.compile)

    def call(leaves: Sequence[Any]) -> Any:
        shardings = lowered.in_tree.flatten_up_to(compiled().input_shardings)
        with jax.enable_x64(True):  # The types are those of the program, whatever the setting is by now.
            positional, named = lowered.in_tree.unflatten(map(_jax_array, leaves, described, shardings))
            return compiled()(*positional, **named)

    return _with_sample(module, lowered.in_tree, call if convention.can_run else None, examples, keywords)


def _load_exported(exported: Any, examples: Sequence[Any], keywords: Mapping[str, Any]) -> Module:
    module = jaxlib.read_bytecode(exported.mlir_module_serialized, exported.fun_name)
    main, platform = module.entry("main"), jax.export.default_export_platform()
    is_for_here = platform in exported.platforms
    platform_index = exported.platforms.index(platform) if is_for_here else 0
    constants = [np.array(platform_index, main.arguments[0].type.dtype)] if len(exported.platforms) > 1 else []
    _take_leaves(main, constants, exported.module_kept_var_idx, exported.in_avals)

    def call(leaves: Sequence[Any]) -> Any:
        mesh = jax.sharding.Mesh(np.array(jax.devices()[: exported.nr_devices]), ("devices",))
        whole = jax.NamedSharding(mesh, jax.sharding.PartitionSpec())  # type: ignore[no-untyped-call]
        with jax.enable_x64(is_wide):
            arrays = map(partial(_jax_array, sharding=whole), leaves, exported.in_avals)
            positional, named = exported.in_tree.unflatten(arrays)
            return jax.jit(exported.call, out_shardings=whole)(*positional, **named)

    is_wide = any(str(array.dtype) in _WIDE_TYPES for array in (*exported.in_avals, *exported.out_avals))
    can_run = is_for_here and exported.nr_devices <= jax.device_count()
    return _with_sample(module, exported.in_tree, call if can_run else None, examples, keywords)


def _take_leaves(main: Function, constants: Sequence[Any], kept: Collection[int], described: Sequence[Any]) -> None:
    """Give `main` one argument for each leaf in `described`, and no other.

    JAX drops the leaves that are not `kept`, and puts tokens for ordered effects and `constants` in front.
    """
    old = list(zip(main.arguments, main.argument_attributes, strict=True))
    arrays = [pair for pair in old if pair[0].type is not TOKEN]
    if len(arrays) != len(constants) + len(kept):
        raise main.error("takes arrays that are not among the function's arguments, such as a Ref that it closes over")
    builder = Builder.at_start(main.body, main)
    for argument, _ in old:
        if argument.type is TOKEN:
            argument.replace_uses(builder.value("stablehlo.create_token", [], TOKEN))
    for (argument, _), constant in zip(arrays, constants, strict=False):
        value = Dense(_numpy_array(constant), argument.type.element)
        argument.replace_uses(builder.value("stablehlo.constant", [], argument.type, {"value": value}))
    used = dict(zip(sorted(kept), arrays[len(constants) :], strict=True))
    tokens = [index for index, result in enumerate(main.returned) if result.type is TOKEN]
    if len(old) == len(described) == len(used):
        return
    for index, leaf in enumerate(described):
        if index not in used:
            main.add_argument(_tensor_type(leaf))
            continue
        argument, notes = used[index]
        if "tf.aliasing_output" in notes:
            notes = notes.updated({"tf.aliasing_output": Integer(notes["tf.aliasing_output"] - len(tokens), I32)})
        argument.replace_uses(main.add_argument(argument.type, notes))
    main.erase_arguments(range(len(old)))
    main.erase_returned(tokens)


def _tensor_type(described: Any) -> TensorType:
    shape, dtype = [size if isinstance(size, int) else None for size in described.shape], described.dtype
    if _is_key(dtype):
        data = jax.eval_shape(jax.random.key_data, jax.ShapeDtypeStruct((), dtype))  # type: ignore[no-untyped-call]
        shape, dtype = [*shape, *data.shape], data.dtype
    return TensorType(shape, element_type(np.dtype(bool if dtype == jax.dtypes.float0 else dtype)))


def _with_sample(
    module: Module, tree: Any, call: Call | None, examples: Sequence[Any], keywords: Mapping[str, Any]
) -> Module:
    shorten_jax_locations(module)
    main = module.entry("main")
    parameters, types = parameters_of(main), main.signature.inputs

    def flatten(inputs: Sequence[Any]) -> Sequence[Any]:
        leaves = jax.tree.leaves(list(inputs))
        # Otherwise they may be the leaves already, with a list for an array.
        given = leaves if len(leaves) == len(parameters) or len(inputs) != len(parameters) else inputs
        return list(map(_input, given, types)) if len(given) == len(types) else given

    def reference(inputs: Sequence[Any]) -> tuple[list[Any], dict[int, Any]]:
        assert call is not None
        leaves = accept_inputs(main, parameters, inputs)
        with _reporting("JAX fails to run the function"):
            return [_numpy_array(leaf) for leaf in jax.tree.leaves(call(leaves))], {}

    given = jax.tree.leaves((tuple(examples), dict(keywords)))
    inputs: Sequence[Any] = [None] * tree.num_leaves
    if given and not any(isinstance(leaf, jax.ShapeDtypeStruct) for leaf in given):
        inputs = accept_inputs(main, parameters, flatten(given))
        refine_shapes(main, [np.shape(array) for array in inputs])
    module.sample = Sample(tuple(inputs), reference if call else None, oracle="JAX", flatten=flatten)
    return module


def _input(leaf: Any, type_: Any) -> Any:
    """Return a copy of `leaf`, narrowed from 64 bits to `type_` as JAX narrows it. A Python value stays as it is."""
    if not hasattr(leaf, "dtype"):
        return leaf
    array = _numpy_array(leaf)
    with jax.enable_x64(False):
        return array.astype(type_.dtype) if jax.dtypes.canonicalize_dtype(array.dtype) == type_.dtype else array


def _is_key(dtype: Any) -> bool:
    return bool(jax.numpy.issubdtype(dtype, jax.dtypes.prng_key))


def _numpy_array(leaf: Any) -> Any:
    """Return a copy on the host, as StableHLO has it: a PRNG key is its data, and a `float0` is false."""
    if isinstance(leaf, jax.Array) and leaf.is_deleted():
        raise WorkbenchError("one of the arrays has been deleted, as a call does to those that it donates")
    if leaf.dtype == jax.dtypes.float0:
        return np.zeros(leaf.shape, bool)
    return np.array(jax.random.key_data(leaf) if _is_key(leaf.dtype) else leaf)


def _jax_array(leaf: Any, described: Any, sharding: Any) -> Any:
    """Return a copy, which JAX is free to donate."""
    array: Any = np.array(leaf)
    if described.dtype == jax.dtypes.float0:
        return np.zeros(array.shape, described.dtype)
    typed = jax.random.wrap_key_data(array, dtype=described.dtype) if _is_key(described.dtype) else array
    return jax.device_put(typed, sharding)


@contextmanager
def _reporting(what: str) -> Iterator[None]:
    """Turn whatever JAX or the user's function raises into an error at the user's line."""
    try:
        yield
    except WorkbenchError:
        raise
    except Exception as problem:
        message = f"{what}: {type(problem).__name__}: {jaxlib.summary(problem)}"
        raise WorkbenchError(message, jax_position(problem) or UNKNOWN) from None
