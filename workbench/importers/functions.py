"""A `tf.function`, a concrete function, a Keras model or any callable that TensorFlow can trace."""

import functools
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.dialects.tf import HandleType
from workbench.dialects.tf.replication import METADATA
from workbench.dialects.tf.variables import ANONYMOUS_NAME
from workbench.importers.big_constants import HollowFunction
from workbench.importers.host_kernels.resources import captured_resource, resource_kind
from workbench.importers.host_kernels.values import Tensors, may_change_tables
from workbench.importers.mirrored import resolve_mirrored_collectives
from workbench.importers.named_state import capture_named_state
from workbench.importers.python_locations import shorten_locations
from workbench.importers.static_shapes import record_shapes
from workbench.importers.tensorflow_package import call_function, import_tensorflow, reporting, tensor_memory
from workbench.importers.tensorflow_settings import record_settings
from workbench.ir import Function, Module, Sample, TensorType, WorkbenchError, collector_paused, type_of
from workbench.ir.frozen import freeze, frozen_copy, in_pieces, is_big, is_frozen, unguarded
from workbench.ir.provenance import Provenance
from workbench.ops.feeds import DeviceFeed, HostFeed
from workbench.ops.handles import ForeignValue, StaticTable, Variable
from workbench.ops.interfaces import OverwritesOperand
from workbench.protos.tensors import shape_of
from workbench.runtime.inputs import handle_users
from workbench.time_limits import call_within_limit


def load_function(
    source: Any, examples: Sequence[Any], keyword_examples: Mapping[str, Any], owner: object = None
) -> Module:
    """The entry takes the examples' tensors, flattened, and then what the function captures."""
    tf = import_tensorflow("loading a Python function or model")
    name = tf.compat.as_str_any(getattr(source, "__name__", None) or getattr(source, "name", type(source).__name__))
    with reporting(f"TensorFlow cannot trace {name} with {'these' if examples or keyword_examples else 'no'} examples"):
        if isinstance(source, tf.types.experimental.ConcreteFunction):
            concrete, defaults = source, {}
        else:
            function = source if hasattr(source, "get_concrete_function") else tf.function(_traceable(tf, source))
            traced_with = examples if examples or keyword_examples else _declared_inputs(tf, source)
            concrete = function.get_concrete_function(*traced_with, **keyword_examples)
            defaults = function._default_values
        given = _flat_examples(tf, concrete, examples, keyword_examples, defaults)
    return load_concrete(tf, concrete, given, owner or source)


def load_concrete(tf: Any, concrete: Any, given: Sequence[Any] | None, owner: object = None) -> Module:
    """`given` are eager tensors for the function's own arguments, if there are any."""
    with collector_paused(makes_room=True):
        with reporting("TensorFlow cannot convert the function to MLIR"):
            hollow = HollowFunction(tf.compat.as_str(concrete.name))
            module = hollow.to_module()
        record_shapes(concrete, module)
        module = shorten_locations(module)
    needed_devices = resolve_mirrored_collectives(module)
    entry, captured = module.entry(), concrete.captured_inputs
    record_settings(tf, module, is_jit_compiled=hollow.is_jit_compiled)
    tensors = [*(given or [None] * (len(entry.arguments) - len(captured))), *captured]
    may_share = not any(module.walk(*OverwritesOperand.names()))
    with reporting("TensorFlow cannot read what the function captures"):
        inputs = tuple(_input_for(tf, tensor, entry, index, may_share) for index, tensor in enumerate(tensors))
    _type_variables(entry, tensors, inputs)
    # Asked for TPUs alone, TensorFlow also lists those of a virtual TPU.
    present = [tf.DeviceSpec.from_string(device.name) for device in tf.config.list_logical_devices()]
    needed_devices |= {("TPU", 0)} if any(module.walk(METADATA, *HostFeed.names(), *DeviceFeed.names())) else set()
    lacks_devices = not needed_devices <= {(device.device_type, device.device_index) for device in present}
    returns_no_array = any(output.dtype == tf.variant for output in concrete.outputs)
    changes_tables = may_change_tables(entry)
    can_run = not (lacks_devices or returns_no_array)
    reference = _Reference(tf, concrete, hollow, tensors, owner, changes_tables, may_share) if can_run else None
    module.provenance = Provenance(origins=(_Origin(concrete, owner),))
    module.sample = Sample(inputs, reference, len(captured))
    capture_named_state(tf, module)
    return module


def _traceable(tf: Any, function: Any) -> Any:
    """Return `function`, or for the `train_function` or `test_function` of Keras 3, one that does the same steps."""
    is_from_keras = getattr(function, "__module__", None) == "keras.src.backend.tensorflow.trainer"
    if not (is_from_keras and function.__qualname__.endswith("_make_function.<locals>.function")):
        return _named(function)

    def steps(batches: Any) -> Any:
        # Given an iterator of TensorFlow's, Keras would ask in Python whether it has ended. A generator it just reads.
        return function(batch for batch in batches)

    return tf.autograph.experimental.do_not_convert(steps)


def _named(function: Any) -> Any:
    """TensorFlow names a TPU cluster after the function, and refuses the name `<lambda>`."""
    if getattr(function, "__name__", None) != "<lambda>":
        return function

    @functools.wraps(function, assigned=())
    def anonymous(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **keywords)

    return anonymous


def _declared_inputs(tf: Any, model: Any) -> list[Any]:
    """Specs for calling a Keras model that knows its inputs."""
    if not (inputs := getattr(model, "inputs", None)):
        return []
    nested = getattr(model, "_inputs_struct", inputs[0] if len(inputs) == 1 else inputs)
    return [tf.nest.map_structure(lambda tensor: tf.TensorSpec(tensor.shape, tensor.dtype), nested)]


def _flat_examples(
    tf: Any, concrete: Any, examples: Sequence[Any], keywords: Mapping[str, Any], defaults: Mapping[str, Any]
) -> list[Any] | None:
    """The tensors that a call would pass to the graph; None if the examples are only specs."""
    from tensorflow.python.eager.polymorphic_function.function_type_utils import canonicalize_function_inputs

    leaves = tf.nest.flatten((examples, keywords))
    if not leaves or any(isinstance(leaf, tf.TypeSpec) for leaf in leaves):
        return None
    signature, (positional, named) = concrete.function_type, concrete.structured_input_signature
    if not positional and len(examples) <= len(named):  # A SavedModel's signature has only keywords.
        examples, keywords = (), {**dict(zip(signature.parameters, examples, strict=False)), **keywords}
    # What the call leaves out is a default, or a Python value that tracing has fixed.
    call = signature.bind(*positional, **named)
    call.arguments |= {name: value for name, value in defaults.items() if name in call.arguments}
    call.arguments |= signature.bind_partial(*examples, **keywords).arguments
    return list(signature.unpack_inputs(canonicalize_function_inputs(call.args, call.kwargs, signature)))


def _input_for(tf: Any, tensor: Any, entry: Function, index: int, may_share: bool) -> Any:
    """Return the sample's value for an argument. With `may_share`, a big variable keeps TensorFlow's memory."""
    if tensor is None:
        return None
    if tensor.dtype == tf.variant or resource_kind(tensor) not in ("", "Var"):
        return captured_resource(tensor, functools.partial(handle_users, entry, index))
    value = _value_of(tf, tensor)
    # A plain tensor may be a view of another library's array, which its owner is free to change.
    keeps_memory = may_share and tensor.dtype == tf.resource
    return frozen_copy(value) if isinstance(value, np.ndarray) and is_frozen(value) and not keeps_memory else value


def _value_of(tf: Any, tensor: Any) -> Any:
    """An array; for a handle with no value behind it, a variable that holds nothing."""
    if tensor.dtype != tf.resource:
        return _array(tf, tensor)
    if (held := _held_by(tensor)) is None or _is_uninitialized(tf, tensor):
        return Variable()
    try:
        return _array(tf, tf.raw_ops.ReadVariableOp(resource=tensor, dtype=tf.as_dtype(held.dtype)))
    except tf.errors.OpError:
        return Variable()


def _is_uninitialized(tf: Any, handle: Any) -> bool:
    """Reading such a variable is no error in eager mode: it gives an empty tensor."""
    return resource_kind(handle) == "Var" and not tf.raw_ops.VarIsInitializedOp(resource=handle)


def _array(tf: Any, tensor: Any) -> Any:
    """Return the elements, and share big ones: TensorFlow updates a variable in place only if nothing else holds it."""
    if tensor.dtype == tf.string:
        return np.array(tensor.numpy(), object)
    memory = tensor_memory(tensor)
    return freeze(memory) if is_big(memory) else np.array(memory)


def _or_same(final: Any, given: Any) -> Any:
    """Return a variable's `final` value, or the big one `given` if that is the same: a gather makes TensorFlow copy."""
    initial = given.value if isinstance(given, Variable) else given
    if not (isinstance(initial, np.ndarray) and is_frozen(initial) and type_of(initial) is type_of(final)):
        return final
    pairs = zip(in_pieces(initial), in_pieces(final), strict=True)
    return initial if all(old.tobytes() == new.tobytes() for old, new in pairs) else final


def _held_by(handle: Any) -> Any:
    """The dtype and shape that a handle declares."""
    data = handle._handle_data
    return data.shape_and_type[0] if data is not None and data.shape_and_type else None


def _type_variables(entry: Function, tensors: Sequence[Any], inputs: Sequence[Any]) -> None:
    """TensorFlow's conversion leaves out what resource arguments hold."""
    for argument, tensor, value in zip(entry.arguments, tensors, inputs, strict=True):
        if isinstance(value, np.ndarray) and tensor.dtype.name == "resource":
            held = TensorType(shape_of(_held_by(tensor).shape), type_of(value).element)
            argument.type = TensorType(argument.type.shape, HandleType("resource", [held]))
    entry.update_signature()


@dataclass(frozen=True, eq=False)
class _Origin:
    concrete: Any
    owner: object


@dataclass(frozen=True, eq=False)
class _Reference:
    """Runs the function in TensorFlow, on variables and iterators of its own. Tables are put back afterwards."""

    tf: Any
    concrete: Any
    hollow: HollowFunction
    originals: Sequence[Any]
    """For each argument, the tensor that came with the function, or None."""
    owner: object
    """TensorFlow destroys a model's tables along with the model."""
    changes_tables: bool
    may_share: bool
    """Whether TensorFlow may compute on our frozen arrays where they lie, since none of its ops overwrites one."""

    def __call__(self, inputs: Sequence[Any]) -> tuple[list[Any], dict[int, Any]]:
        tf, signature = self.tf, self.hollow.signature
        if len(inputs) != len(self.originals):
            raise WorkbenchError(f"@{signature.name} takes {len(self.originals)} inputs, but gets {len(inputs)}")
        arguments, variables = [], {}
        with reporting("TensorFlow fails to run the function"), ExitStack() as cleanup:
            tensors = Tensors(tf, cleanup)
            tensors.save_tables(inputs if self.changes_tables else ())
            for index, (parameter, given) in enumerate(zip(signature.input_arg, inputs, strict=True)):
                value, original = given.value if isinstance(given, Variable) else given, self.originals[index]
                if isinstance(value, ForeignValue | StaticTable):
                    arguments.append(tensors.tensor(value))
                elif parameter.type != tf.resource:
                    arguments.append(self._tensor(value, parameter.type))
                elif value is None and (original is None or _held_by(original) is None):
                    arguments.append(original)
                else:
                    # Ops go where their variables are, and collectives that meet on one device never end.
                    with tf.device(None if original is None or original.is_packed else original.device):
                        variables[index] = self._variable(value, None if original is None else _held_by(original).dtype)
                    arguments.append(variables[index][0])
            types = [result.type for result in signature.output_arg]
            if self.hollow.is_jit_compiled:  # A call op would run it without XLA.
                compiled = functools.partial(self.concrete._inference_function.call_flat, *arguments)
                outputs = call_within_limit(compiled, cancel=lambda: None) or []
            else:
                name, constants = cleanup.enter_context(self.hollow.taking_constants())
                arguments += [self._tensor(constant, None) for constant in constants]
                outputs = call_function(name, arguments, types)
            finals = {
                index: _or_same(_array(tf, tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype)), inputs[index])
                for index, (handle, dtype) in variables.items()
                if tf.raw_ops.VarIsInitializedOp(resource=handle)
            }
            dtypes = [dtype for _, dtype in variables.values()]
            pairs = zip(outputs, self.concrete.outputs, strict=True)
            return [self._returned(output, declared, dtypes) for output, declared in pairs], finals

    def _returned(self, output: Any, declared: Any, dtypes: Sequence[Any]) -> Any:
        """Return the value of an output. A handle that comes out of a call no longer says what it holds."""
        from tensorflow.python.ops.handle_data_util import get_resource_handle_data

        tf = self.tf
        if resource_kind(output) == "Var" and not _is_uninitialized(tf, output):
            held = get_resource_handle_data(declared).shape_and_type
            for dtype in dict.fromkeys([*(tf.as_dtype(own.dtype) for own in held), *dtypes]):
                with suppress(tf.errors.OpError):  # It holds another type, or nothing.
                    return _array(tf, tf.raw_ops.ReadVariableOp(resource=output, dtype=dtype))
        return _value_of(tf, output)

    def _variable(self, value: Any, dtype: int | None) -> tuple[Any, Any]:
        """Return the handle and the element type of a new variable, which is not initialized if `value` is None."""
        tf = self.tf
        initial = None if value is None else self._tensor(value, dtype)
        element = tf.as_dtype(dtype) if initial is None else initial.dtype
        handle = tf.Variable(tf.zeros([0], element) if initial is None else initial, shape=tf.TensorShape(None)).handle
        if initial is None:
            fresh = tf.raw_ops.VarHandleOp(dtype=element, shape=None, shared_name=ANONYMOUS_NAME)
            fresh._handle_data, handle = handle._handle_data, fresh
        return handle, element

    def _tensor(self, value: Any, dtype: int | None) -> Any:
        tf = self.tf
        array = value if dtype is None else np.asarray(value, tf.as_dtype(dtype).as_numpy_dtype)
        # `tf.constant` copies twice, and DLPack has only NumPy's own types.
        if (
            self.may_share
            and isinstance(array, np.ndarray)
            and is_frozen(array)
            and array.dtype.isbuiltin == 1
            and array.dtype.kind in "fiu"
        ):
            return tf.experimental.dlpack.from_dlpack(unguarded(array).__dlpack__())
        return tf.constant(array, dtype)
