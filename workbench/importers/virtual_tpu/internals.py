"""All that a virtual TPU needs of TensorFlow's internals. Each context restores what it has replaced."""

import importlib
import math
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from typing import Any, NamedTuple, NoReturn, Protocol
from unittest.mock import patch

from workbench.ir import UnsupportedError, WorkbenchError

_CONCRETE_FUNCTION = "eager.polymorphic_function.concrete_function:ConcreteFunction"
_RESOLVER = "distribute.cluster_resolver.tpu.tpu_cluster_resolver"
_VARIABLE = "ops.resource_variable_ops:BaseResourceVariable"
_PACKING = "_enable_packed_variable_in_eager_mode"
_NEEDED = (
    f"{_CONCRETE_FUNCTION}._call_flat",
    f"{_RESOLVER}:TPUClusterResolver",
    f"{_VARIABLE}.device",
    "distribute.failure_handling.failure_handling_util:on_gcp",
    "distribute.tpu_strategy:TPUStrategyV2",
    "eager.core:_FallbackException",
    "eager.record:record_operation",
    "framework.ops:EagerTensor",
    "ops.handle_data_util:set_handle_data",
    "pywrap_tfe:TFE_Py_Execute",
    "pywrap_tfe:TFE_Py_ExecuteCancelable",
    "pywrap_tfe:TFE_Py_FastPathExecute",
    "tpu.client.client:Client",
)


EagerOp = Callable[[str, str, Sequence[Any], dict[str, Any]], list[Any]]
"""From an op's name, the device that was asked for, the inputs and the attributes, to the results."""


class Answers(NamedTuple):
    """What a script gets when it looks for a TPU."""

    resolver_class: type
    topology: Callable[[], Any]
    logical_devices: Sequence[Any]
    physical_devices: Sequence[Any]


class HandleWatcher(Protocol):
    def created(self, handle: Any, device: str) -> None:
        """Note a new variable, and the device that was asked for."""

    def lend(self, handles: Sequence[Any], is_read: bool, execute: Callable[[], Any]) -> Any:
        """Return `execute()`, which has TensorFlow run an op on `handles`; with `is_read`, one that only reads."""

    def __contains__(self, handle: object) -> bool: ...


def require_support(tf: Any) -> None:
    """Raise unless this TensorFlow has every internal that is used here, and is in a state to be taken over."""
    for name in _NEEDED:
        try:
            _internal(name)
        except (ImportError, AttributeError):
            lacking = "tensorflow.python." + name.replace(":", ".")
            raise UnsupportedError(
                f"a virtual TPU needs {lacking}, which TensorFlow {tf.__version__} lacks; it is tested with 2.22"
            ) from None
    if not tf.executing_eagerly():
        raise WorkbenchError("a virtual TPU needs eager execution; open it outside any tf.function or tf.Graph")


def has_any_op(concrete: Any, names: Container[str]) -> bool:
    """Return whether the function, or one that it calls, holds an op with one of these `names`."""
    definitions = [concrete.function_def, *(callee.cached_definition for callee in concrete.graph._functions.values())]
    return any(node.op in names for definition in definitions for node in definition.node_def)


def variable_dtype(tf: Any, handle: Any) -> Any:
    """Return the dtype that a variable's handle declares; None if it declares none."""
    data = handle._handle_data
    return tf.as_dtype(data.shape_and_type[0].dtype) if data is not None and data.shape_and_type else None


def hardware_feature() -> Any:
    """Return the `TPUHardwareFeature` message of a TPU without embedding cores."""
    return importlib.import_module("tensorflow.core.protobuf.tpu.topology_pb2").TPUHardwareFeature()


def writer_handle(writer: Any) -> Any:
    """Return the resource of a summary writer."""
    return writer._resource


@contextmanager
def intercepting_calls(call: Callable[[Any, Sequence[Any]], list[Any] | None]) -> Iterator[None]:
    """Offer `call` each eager call of a concrete function, with its flat inputs. It declines by returning None."""
    concrete_function, record = _internal(_CONCRETE_FUNCTION), _internal("eager.record")
    executing_eagerly = _internal("eager.context:executing_eagerly")
    set_handle_data = _internal("ops.handle_data_util:set_handle_data")
    original = concrete_function._call_flat

    def call_flat(self: Any, tensor_inputs: Sequence[Any], captured_inputs: Sequence[Any]) -> Any:
        if not executing_eagerly():
            return original(self, tensor_inputs, captured_inputs)
        tensors = [*tensor_inputs, *captured_inputs]
        with record.stop_recording():
            outputs = call(self, tensors)
        if outputs is None:
            return original(self, tensor_inputs, captured_inputs)
        for output, type_ in zip(outputs, self.function_type.flat_outputs, strict=True):
            if handle_data := type_.dtype._handle_data:
                set_handle_data(output, handle_data.shape_inference)
        if record.could_possibly_record():  # Otherwise a tape would answer that there is no gradient.
            for variable in self.graph.variables:
                _internal("ops.resource_variable_ops:variable_accessed")(variable)
            record.record_operation("TPUFunction", outputs, tensors, _refuse_gradient)
        return self.function_type.pack_output(outputs)

    with patch.object(concrete_function, "_call_flat", call_flat):
        yield


def _refuse_gradient(*gradients: Any) -> NoReturn:
    raise UnsupportedError(
        "a tape outside a TPU function cannot take its gradient; open the tape in the step that strategy.run is given"
    )


@contextmanager
def watching_eager_ops(watcher: HandleWatcher) -> Iterator[None]:
    """Tell `watcher` of each new variable, and run through it each eager op or function that takes one of its own."""
    bindings, tensor_class = _internal("pywrap_tfe"), _internal("framework.ops:EagerTensor")
    variable_class, context = _internal(_VARIABLE), _internal("eager.context:context")

    def watched(values: Iterable[Any]) -> Iterator[Any]:
        for value in values:
            if type(value) is tensor_class:
                if value in watcher:
                    yield value
            elif type(value) in (list, tuple):
                yield from watched(value)
            elif isinstance(value, variable_class):  # The fast path reads these without an op of Python's.
                yield from watched([vars(value).get("_handle")])

    def watching(execute: Callable[..., Any], name_position: int) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            name = arguments[name_position]
            if handles := list(watched(arguments[3:])):
                return watcher.lend(handles, name == "ReadVariableOp", lambda: execute(*arguments))
            results = execute(*arguments)
            if name == "VarHandleOp":
                watcher.created(results if type(results) is tensor_class else results[0], context().device_name)
            return results

        return run

    with ExitStack() as patches:
        for name, position in (("FastPathExecute", 1), ("Execute", 2), ("ExecuteCancelable", 2)):
            original = getattr(bindings, f"TFE_Py_{name}")
            patches.enter_context(patch.object(bindings, f"TFE_Py_{name}", watching(original, position)))
        yield


@contextmanager
def answering_eager_ops(names: Container[str], answer: EagerOp) -> Iterator[None]:
    """Have `answer` run the eager ops with these `names` in place of TensorFlow."""
    bindings, fallback = _internal("pywrap_tfe"), _internal("eager.core:_FallbackException")
    run_quickly, run = bindings.TFE_Py_FastPathExecute, bindings.TFE_Py_Execute

    def fast_path(context: Any, name: str, *arguments: Any) -> Any:
        if name in names:
            raise fallback  # The slow path has the inputs as tensors, and all attributes.
        return run_quickly(context, name, *arguments)

    def execute(context: Any, device: str, name: bytes | str, inputs: Any, attributes: Any, count: int) -> Any:
        if (text := name.decode() if isinstance(name, bytes) else name) not in names:
            return run(context, device, name, inputs, attributes, count)
        return answer(text, device, inputs, dict(zip(attributes[::2], attributes[1::2], strict=True)))

    with patch.multiple(bindings, TFE_Py_FastPathExecute=fast_path, TFE_Py_Execute=execute):
        yield


@contextmanager
def placing_on_the_host(requested_device: Callable[[Any], str | None]) -> Iterator[None]:
    """Have TensorFlow keep on the host what is placed on a TPU. A variable still names its `requested_device`."""
    config, strategies = _internal("framework.config"), _internal("distribute.tpu_strategy")
    variable_class = _internal(_VARIABLE)
    real_device = variable_class.device.fget
    get_soft, set_soft = config.get_soft_device_placement, config.set_soft_device_placement
    # Placement is soft throughout. The script's own setting still decides whether ops may leave a TPU computation.
    settings = [get_soft()]

    # A strategy tells its copies of a variable apart by their devices.
    device = property(lambda self: requested_device(vars(self).get("_handle")) or real_device(self))
    # A packed handle needs a real device for each copy, so each copy is passed by itself.
    never_packed = property(lambda self: False, lambda self, value: vars(self).update({_PACKING: False}))
    with ExitStack() as patches:
        patches.callback(lambda: set_soft(settings[-1]))
        set_soft(True)
        patches.enter_context(
            _replacing([(get_soft, lambda: settings[-1]), (set_soft, lambda enabled: settings.append(enabled))])
        )
        patches.enter_context(patch.object(variable_class, "device", device))
        for strategy_class in (strategies.TPUStrategyV2, strategies.TPUStrategy, strategies.TPUStrategyV1):
            patches.enter_context(patch.object(strategy_class, _PACKING, never_packed, create=True))
        yield


@contextmanager
def allowing_partly_known_batches() -> Iterator[None]:
    """Let `strategy.run` take a batch whose size is known for some replicas only, as Keras 3 traces an uneven one.

    TensorFlow pads such inputs correctly, but first fails in taking the `max` of shapes such as [4, 3] and [None, 3].
    """

    def largest(*candidates: Any, **options: Any) -> Any:
        if len(candidates) > 1 and all(isinstance(shape, list) for shape in candidates):
            options.setdefault("key", lambda shape: [math.inf if size is None else size for size in shape])
        return max(*candidates, **options)

    with patch.object(_internal("tpu.tpu"), "max", largest, create=True):
        yield


@contextmanager
def answering_discovery(answers: Answers) -> Iterator[None]:
    """Replace all that would look for a TPU, connect to one or ask a metadata server, under every name that it has."""
    resolvers, config, remote = _internal(_RESOLVER), _internal("framework.config"), _internal("eager.remote")
    real_resolver = resolvers.TPUClusterResolver

    def listing(original: Callable[..., Any], devices: Sequence[Any]) -> Callable[..., Any]:
        return lambda device_type=None: list(devices) if device_type == "TPU" else original(device_type)

    def refuse(self: Any, *arguments: Any, **keywords: Any) -> NoReturn:
        raise WorkbenchError(
            f"{type(self).__name__} would look for a real TPU over the network; inside a virtual TPU, "
            "call tf.distribute.cluster_resolver.TPUClusterResolver, which is answered locally"
        )

    replacements = [
        (real_resolver, answers.resolver_class),
        (resolvers.initialize_tpu_system, lambda cluster_resolver=None: answers.topology()),
        (resolvers.shutdown_tpu_system, lambda cluster_resolver=None: None),
        (remote.connect_to_cluster, lambda *arguments, **keywords: None),
        (remote.connect_to_remote_host, lambda *arguments, **keywords: None),
        (config.list_logical_devices, listing(config.list_logical_devices, answers.logical_devices)),
        (config.list_physical_devices, listing(config.list_physical_devices, answers.physical_devices)),
        (_internal("distribute.failure_handling.failure_handling_util:on_gcp"), lambda: False),
    ]
    with ExitStack() as patches:
        # A subclass, or a reference that no module holds, still leads to the real classes.
        patches.enter_context(patch.object(real_resolver, "__init__", refuse))
        patches.enter_context(patch.object(_internal("tpu.client.client:Client"), "__init__", refuse))
        patches.enter_context(_replacing(replacements))
        yield


@contextmanager
def _replacing(replacements: Sequence[tuple[object, object]]) -> Iterator[None]:
    """Replace each first object by the second, among the globals of every module."""
    try:
        _rebind(replacements)
        yield
    finally:
        _rebind([(new, old) for old, new in replacements])


def _rebind(replacements: Sequence[tuple[object, object]]) -> None:
    by_id = {id(old): new for old, new in replacements}
    for module in [module for module in list(sys.modules.values()) if issubclass(type(module), type(sys))]:
        names = object.__getattribute__(module, "__dict__")  # Lazy modules load when they are asked.
        names.update({name: by_id[id(value)] for name, value in list(names.items()) if id(value) in by_id})


def _internal(name: str) -> Any:
    """Return `module` or `module:attribute.path`, under `tensorflow.python`."""
    module, _, path = name.partition(":")
    return reduce(getattr, filter(None, path.split(".")), importlib.import_module(f"tensorflow.python.{module}"))
