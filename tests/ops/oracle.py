"""Running a call in TensorFlow, and spelling it as an op of ours."""

import inspect
from functools import partial

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.python.framework import op_def_library, op_def_registry

from tests.ops.single_ops import make_op, type_for
from tests.ops.table import Callee, Quantized
from workbench.dialects.tf import VARIANT, ShapeAttribute, facts, variant_of
from workbench.ir import DenseArray, Symbol, TensorType, Type, element_type
from workbench.ir.types import I32
from workbench.ops.handles import OptionalValue, TensorList, Variable

raw = tf.raw_ops


def flatten(inputs):
    return [value for group in inputs for value in (group if isinstance(group, list) else [group])]


def run_in_tensorflow(name, call, xla):
    """The results as tensors, and the variables afterwards as arrays."""
    definition, variables = op_def_registry.get(name), {}
    for value in flatten(call.inputs):
        if isinstance(value, Variable):
            variables[value] = tf.Variable(value.value)
    attributes = {
        key: _function(value) if isinstance(value, Callee) else value for key, value in call.attributes.items()
    }
    function = getattr(raw, name, None) or getattr(gen_xla_ops, name, None)
    if is_public := function is not None:
        names = list(inspect.signature(function).parameters)[: len(call.inputs)]
    else:
        function, names = (
            partial(op_def_library.apply_op, name, name="op"),
            [argument.name for argument in definition.input_arg],
        )
        attributes = {given.name: None for given in definition.attr if _takes_default(given, definition)} | attributes

    def run(inputs):
        inputs = tf.nest.map_structure(lambda x: x.handle if isinstance(x, tf.Variable) else x, inputs)
        results = function(**dict(zip(names, inputs, strict=True)), **attributes)
        return tf.nest.flatten(results) if definition.output_arg else []

    # As arguments, not constants, which XLA would fold with other code than it runs.
    inputs = tf.nest.map_structure(lambda value: _tensor(value, variables), list(call.inputs))
    results = (tf.function(run, jit_compile=xla, autograph=False) if xla or not is_public else run)(inputs)
    return results, [np.asarray(variable.numpy(), variable.dtype.as_numpy_dtype) for variable in variables.values()]


def _takes_default(attribute, definition):
    derived = {name for argument in definition.input_arg for name in (argument.type_attr, argument.number_attr)}
    return attribute.HasField("default_value") and attribute.name not in derived


def run_under_xla(name, call):
    """As `run_in_tensorflow` with `jit_compile`; None if TensorFlow cannot compile this call."""
    try:
        return run_in_tensorflow(name, call, xla=True)
    except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError, ValueError):
        return None


def _tensor(value, variables):
    if isinstance(value, Variable):
        return variables[value]
    if isinstance(value, OptionalValue):
        return (
            raw.OptionalNone() if value.components is None else raw.OptionalFromValue(components=list(value.components))
        )
    if isinstance(value, TensorList):
        shape = -1 if value.element_shape is None else [-1 if size is None else size for size in value.element_shape]
        shape = tf.constant(shape, tf.int32)
        handle = raw.TensorListReserve(element_shape=shape, num_elements=len(value.items), element_dtype=value.dtype)
        for index, item in enumerate(value.items):
            handle = handle if item is None else raw.TensorListSetItem(input_handle=handle, index=index, item=item)
        return handle
    if isinstance(value, Quantized):
        return tf.bitcast(np.asarray(value), f"q{value.dtype}")
    return tf.constant(value, tf.string if value.dtype == object else None)


def _function(callee):
    def body(*arguments):
        return [getattr(raw, callee.op)(x=arguments[x], y=arguments[y]) for x, y in callee.pairs]

    return tf.function(body, autograph=False).get_concrete_function(*[tf.TensorSpec((), t) for t in callee.dtypes])


def _function_text(symbol, callee):
    types = [f"tensor<{element_type(dtype)}>" for dtype in callee.dtypes]
    results = ["tensor<i1>" if callee.op.startswith(("Less", "Greater")) else types[x] for x, _ in callee.pairs]
    body = [
        f'%r{x} = "tf.{callee.op}"(%a{x}, %a{y}) : ({types[x]}, {types[y]}) -> {result}'
        for (x, y), result in zip(callee.pairs, results, strict=True)
    ]
    arguments = ", ".join(f"%a{index}: {type_}" for index, type_ in enumerate(types))
    returned = ", ".join(f"%r{x}" for x, _ in callee.pairs)
    return f"func.func private @{symbol}({arguments}) -> ({', '.join(results)}) {{ {' '.join(body)} return {returned} : {', '.join(results)} }}"


def our_op(name, call, results, operand_types=None, as_update=False):
    """The op as TensorFlow's importer writes it: with unranked results, and without derived attributes."""
    known, kinds = facts(f"tf.{name}"), {attribute.name: attribute.type for attribute in op_def_registry.get(name).attr}
    attributes, functions, operands = {}, [], flatten(call.inputs)
    for key, value in call.attributes.items():
        key = "squeeze_dims" if name == "Squeeze" else key  # Python renames it.
        if isinstance(value, Callee):
            functions.append(_function_text(key, value))
            attributes[key] = Symbol(key)
        elif key not in known.derived and "type" not in kinds[key] and kinds[key] != "list(shape)":
            attributes[key] = ShapeAttribute(value) if kinds[key] == "shape" else value
    if "operandSegmentSizes" in known.inherent:
        attributes["operandSegmentSizes"] = DenseArray([len(flatten([group])) for group in call.inputs], I32)
    held = call.attributes.get("element_dtype")
    variant = TensorType((), VARIANT) if held is None else variant_of(TensorType(None, element_type(held)))
    types = [variant if result.dtype == tf.variant else _result_type(result.dtype) for result in results]
    if not as_update:
        operand_types = operand_types or list(map(type_for, operands))
        return make_op(f"tf.{name}", operand_types, types, attributes, " ".join(functions))
    variables = [index for index, value in enumerate(operands) if isinstance(value, Variable)]
    values = [value.value if isinstance(value, Variable) else value for value in operands]
    types += [values[index].dtype for index in variables]
    attributes |= {"op": f"tf.{name}", "variables": variables}
    return make_op("workbench.update", list(map(type_for, values)), types, attributes)


def _result_type(dtype):
    return TensorType(None, Type(f"!tf_type.{dtype.name}")) if dtype.is_quantized else dtype.as_numpy_dtype


def contents(theirs, ours):
    """Both results as lists of arrays. Ours tells what kind of variant to look for."""
    if isinstance(ours, OptionalValue):
        parts = ours.components or ()
        spec = {"output_types": [part.dtype for part in parts], "output_shapes": [None] * len(parts)}
        found = [
            raw.OptionalHasValue(optional=theirs),
            *(raw.OptionalGetValue(optional=theirs, **spec) if parts else ()),
        ]
        return list(map(_array, found)), [np.array(ours.components is not None), *parts]
    if isinstance(ours, TensorList):
        found = [raw.TensorListLength(input_handle=theirs)]
        get = {"input_handle": theirs, "element_shape": -1, "element_dtype": ours.dtype}
        found += [raw.TensorListGetItem(index=index, **get) for index in range(int(found[0]))]
        items = [np.zeros(ours.element_shape, ours.dtype) if item is None else item for item in ours.items]
        return list(map(_array, found)), [np.array(len(items), np.int32), *items]
    return [_array(theirs)], [ours]


def _array(tensor):
    if tf.is_tensor(tensor) and tensor.dtype.is_quantized:
        tensor = tf.bitcast(tensor, tensor.dtype.name.removeprefix("q"))
    return np.asarray(tensor.numpy(), tensor.dtype.as_numpy_dtype) if tf.is_tensor(tensor) else tensor
