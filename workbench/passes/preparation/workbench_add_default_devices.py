from workbench.dialects.tf_device import Replicate
from workbench.ir import Integer, Module, Op
from workbench.passes import ModulePass, register_pass

PRODUCER_VERSION = 2474
"""The GraphDef version of TensorFlow 2.22, whose semantics the kernels follow."""
MOST_CORES = 2**16


@register_pass("workbench-add-default-devices")
class AddDefaultDevices(ModulePass):
    """Give a module without `tf.devices` or `tf.versions` those of a machine with enough TPU cores.

    The names only place ops. Which hardware stands for them is decided, and reported, by each run.

    Before:
        func.func @main() {
          "tf.TPUReplicateMetadata"() {num_replicas = 2 : i64} : () -> ()
          return
        }

    After:
        module attributes {
          tf.devices = [
            "/job:localhost/replica:0/task:0/device:CPU:0", "/job:localhost/replica:0/task:0/device:TPU_SYSTEM:0",
            "/job:localhost/replica:0/task:0/device:TPU:0", "/job:localhost/replica:0/task:0/device:TPU:1"],
          tf.versions = {bad_consumers = [], min_consumer = 0 : i32, producer = 2474 : i32}} {
          func.func @main() {
            "tf.TPUReplicateMetadata"() {num_replicas = 2 : i64} : () -> ()
            return
          }
        }
    """

    def run(self, module: Module) -> None:
        if "tf.versions" not in module:
            module["tf.versions"] = {
                "bad_consumers": [],
                "min_consumer": Integer(0),
                "producer": Integer(PRODUCER_VERSION),
            }
        if not module.get("tf.devices"):
            computations = module.walk("tf.TPUReplicateMetadata", "tf_device.cluster", "tf_device.cluster_func")
            tasks, cores = max(map(_machine_for, computations), default=(1, 1))
            module["tf.devices"] = [
                f"/job:localhost/replica:0/task:{task}/device:{device}"
                for task in range(tasks)
                for device in ("CPU:0", "TPU_SYSTEM:0", *(f"TPU:{core}" for core in range(cores)))
            ]


def _machine_for(computation: Op) -> tuple[int, int]:
    """How many tasks, and how many TPU cores in each."""
    if computation.get("topology"):
        from workbench.protos import TopologyProto, decode

        topology = decode(TopologyProto, computation.require("topology", str))
        if topology is None:
            raise computation.error("has a 'topology' that is not a serialized TopologyProto")
        tasks, cores = topology.num_tasks, topology.num_tpu_devices_per_task
    else:
        replicate = computation.enclosing(Replicate)
        tasks, cores = 1, replicate.n if replicate else _count(computation, "num_replicas")
        cores *= _count(computation, "num_cores_per_replica")
    if not 0 < tasks * cores <= MOST_CORES:
        raise computation.error(f"asks for {tasks * cores} TPU cores; between 1 and {MOST_CORES} are possible")
    return tasks, cores


def _count(computation: Op, name: str) -> int:
    return int(computation.require(name, int)) if name in computation else 1
