from collections import OrderedDict

from workbench.analysis.resource_aliases import Resource, ResourceAliases
from workbench.dialects.tf import is_resource
from workbench.dialects.tf_device import Replicate
from workbench.ir import Function, Module, Op, Value
from workbench.ops.control_flow import Caller
from workbench.passes import ModulePass, register_pass


@register_pass("tf-resource-device-inference")
class InferResourceDevices(ModulePass):
    """Carry each variable's device along its handle: to identities, and to the arguments of called functions.

    Before:
        func.func @main(%v: tensor<!tf_type.resource> {tf.device = "/device:TPU:1"}) {
          %same = "tf.Identity"(%v) : (tensor<!tf_type.resource>) -> tensor<!tf_type.resource>
          func.call @use(%same) : (tensor<!tf_type.resource>) -> ()
          return
        }
        func.func private @use(%v: tensor<!tf_type.resource>) {
          return
        }

    After:
        func.func @main(%v: tensor<!tf_type.resource> {tf.device = "/device:TPU:1"}) {
          %same = "tf.Identity"(%v) {device = "/device:TPU:1"}
            : (tensor<!tf_type.resource>) -> tensor<!tf_type.resource>
          func.call @use(%same) : (tensor<!tf_type.resource>) -> ()
          return
        }
        func.func private @use(%v: tensor<!tf_type.resource> {tf.device = "/device:TPU:1"}) {
          return
        }
    """

    def run(self, module: Module) -> None:
        devices = _Devices(module)
        for function in module.functions:
            devices.learn_declared(function)
        pending = OrderedDict.fromkeys(module.functions)
        while pending:
            function, _ = pending.popitem(last=False)
            pending.update(dict.fromkeys(devices.pass_to_callees(function)))
        for function in module.functions:
            devices.annotate(function)


class _Devices:
    def __init__(self, module: Module) -> None:
        self.aliases = ResourceAliases(module)
        self.known: dict[Resource, str] = {}

    def learn_declared(self, function: Function) -> None:
        for argument, attributes in zip(function.arguments, function.argument_attributes, strict=True):
            self._learn(argument, attributes.get("tf.device"), function)
        for handle in function.walk("tf.VarHandleOp"):
            self._learn(handle.result, handle.get("device"), handle)

    def pass_to_callees(self, function: Function) -> list[Function]:
        """The callees about whose arguments something new is known."""
        return [
            called
            for call in Caller.within(function)
            if call.op.dialect != "tf_device"  # Inside a cluster, ops have no devices of their own.
            for called in call.functions
            for operand, argument in zip(call.inputs, called.arguments, strict=False)
            if self._learn(argument, self._device_of(operand), call.op)
        ]

    def annotate(self, function: Function) -> None:
        found = {value.index: device for value in function.arguments if (device := self._device_of(value))}
        function.annotate_arguments("tf.device", found)
        for identity in function.walk("tf.Identity"):
            if not identity.get("device") and (device := self._device_of(identity.result)):
                identity["device"] = device

    def _device_of(self, value: Value) -> str | None:
        # A replica's handle may be one part of a packed variable, on a device of its own.
        if not is_resource(value.type) or isinstance(value.block.parent, Replicate):
            return None
        devices = {self.known.get(resource) for resource in self.aliases.resources(value)}
        return devices.pop() if len(devices) == 1 else None

    def _learn(self, handle: Value, device: str | None, source: Op) -> bool:
        if not device or not is_resource(handle.type) or self.aliases.is_unknown(handle):
            return False
        count = len(self.known)
        for resource in self.aliases.resources(handle):
            if (other := self.known.setdefault(resource, device)) != device:
                raise source.error(f"puts a resource on '{device}' that is already on '{other}'")
        return len(self.known) > count
