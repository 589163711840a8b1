from workbench.analysis.devices import module_devices
from workbench.ir import Module
from workbench.ops.interfaces import NeedsReplicaId
from workbench.passes import ModulePass, register_pass


@register_pass("tf-replica-id-to-device-ordinal")
class ReplicaIdToDeviceOrdinal(ModulePass):
    """Set the `device_ordinal` of embedding enqueue ops from the replica that they belong to.

    Before:
        module attributes {tf.devices = ["/device:TPU:0", "/device:TPU:1"]} {
          func.func @main(%mode: tensor<!tf_type.string>) {
            "tf.EnqueueTPUEmbeddingArbitraryTensorBatch"(%mode) {_xla_replica_id = 1, device_ordinal = -1}
              : (tensor<!tf_type.string>) -> ()
            return
          }
        }

    After:
        module attributes {tf.devices = ["/device:TPU:0", "/device:TPU:1"]} {
          func.func @main(%mode: tensor<!tf_type.string>) {
            "tf.EnqueueTPUEmbeddingArbitraryTensorBatch"(%mode) {_xla_replica_id = 1, device_ordinal = 1}
              : (tensor<!tf_type.string>) -> ()
            return
          }
        }
    """

    def run(self, module: Module) -> None:
        if tpus := sum(device.type == "TPU" for device in module_devices(module)):
            for op in module.walk(*NeedsReplicaId.names()):
                if NeedsReplicaId.ATTRIBUTE in op:
                    op["device_ordinal"] = op.require(NeedsReplicaId.ATTRIBUTE, int) % tpus
