"""The host's end of the transfers to and from a running device program."""

from collections.abc import Sequence

from workbench.analysis.devices import module_devices
from workbench.analysis.devices_of_clusters import place
from workbench.dialects.tf import constant
from workbench.dialects.tf.replication import DEVICE_TYPE
from workbench.dialects.tf_device import Replicate
from workbench.ir import I64, STRING, Block, Builder, Op, TensorType, Type, Value

_ORDINAL = "tf._TPUDeviceOrdinalPlaceholder"


class HostChannels:
    """Makes the transfers of logical core 0 of `cluster`, for the host computation in `block`."""

    def __init__(self, cluster: Op, block: Block) -> None:
        self.cluster = cluster
        self.block = block
        self.is_replicated = cluster.enclosing(Replicate) is not None
        self.has_tpus = any(device.type == "TPU" for device in module_devices(cluster))
        self.address: list[Value] = []
        """The program's key, and under replication the device's ordinal. Later passes fill them in."""
        self.transfers: list[Op] = []

    def receive(self, builder: Builder, key: str, types: Sequence[Type]) -> Op:
        return self._transfer(builder, "tf._XlaRecvAtHost", key, (), types)

    def send(self, builder: Builder, key: str, values: Sequence[Value]) -> Op:
        return self._transfer(builder, "tf._XlaSendFromHost", key, values, ())

    def copy_for_core(self, core: int) -> Block:
        """A copy of the host computation that talks to another logical core."""
        copy, mapping = Block(), dict[Value, Value]()
        transfers = set(self.transfers)
        for op in self.block.ops:
            twin = copy.append(op.clone(mapping))
            if op.name == _ORDINAL:
                twin["logical_core"] = core
            elif op in transfers and not self.is_replicated:
                twin["device_ordinal"] = self._ordinal(core)
        return copy

    def _transfer(self, builder: Builder, name: str, key: str, values: Sequence[Value], types: Sequence[Type]) -> Op:
        if not self.address:
            start = Builder.at_start(self.block, self.cluster)
            self.address.append(start.value("tf._XlaCompileMlirPlaceholderProgramKey", [], TensorType([3], STRING)))
            if self.is_replicated and self.has_tpus:
                self.address.append(start.value(_ORDINAL, [], TensorType([], I64), {"logical_core": 0}))
            elif self.is_replicated:
                self.address.append(constant(start, 0, I64))
        attributes = {"key": key, "_xla_has_host_transfer": True}
        if DEVICE_TYPE in self.cluster:
            attributes["device_type"] = self.cluster[DEVICE_TYPE]
        if self.is_replicated:
            name += "V2"
        else:
            attributes["device_ordinal"] = self._ordinal(0)
        self.transfers.append(builder.op(name, [*values, *self.address], types, attributes))
        return self.transfers[-1]

    def _ordinal(self, core: int) -> int:
        return (place(self.cluster).cores[0][core].id or 0) if self.has_tpus else core
