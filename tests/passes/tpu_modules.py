"""Small TPU modules for the tests of clustering, partitioning and the rewrite."""

from workbench.ir import Dictionary, Symbol
from workbench.protos import TopologyProto, encode

F = "tensor<f32>"
V = "tensor<!tf_type.resource<tensor<f32>>>"


def device(name, task=0):
    return f"/job:w/replica:0/task:{task}/device:{name}"


def system(tpus, tasks=1):
    """A module's attributes."""
    kinds = ["CPU:0", "TPU_SYSTEM:0", *(f"TPU:{index}" for index in range(tpus))]
    devices = [device(kind, task) for task in range(tasks) for kind in kinds]
    return Dictionary({"tf.devices": devices, "tf.versions": {"producer": 1}})


def row_of_chips(tpus, tasks=1):
    """A topology in which core `n` is at x = `n`."""
    count = tpus * tasks
    return encode(
        TopologyProto(
            mesh_shape=[count, 1, 1, 1],
            num_tasks=tasks,
            num_tpu_devices_per_task=tpus,
            device_coordinates=assignment(range(count)),
        )
    )


def assignment(cores):
    return [number for core in cores for number in (core, 0, 0, 0)]


def cluster_attributes(inputs=(), outputs=(), cores=1, replicas=1, **changes):
    """What the rewrite needs of a cluster that runs `@step`. A change to None removes the attribute."""
    attributes = {
        "func": Symbol("step"),
        "_replication_info": "step",
        "_xla_compile_device_type": "TPU",
        "num_cores_per_replica": cores,
        "topology": row_of_chips(cores * replicas),
        "device_assignment": assignment(range(cores * replicas)),
        "step_marker_location": "",
        "use_spmd_for_xla_partitioning": True,
        "input_sharding_configuration": list(inputs),
        "output_sharding_configuration": list(outputs),
    }
    return Dictionary({name: value for name, value in (attributes | changes).items() if value is not None})


def mark(name="a"):
    return f'{{_replication_info = "{name}", _xla_compile_device_type = "TPU"}}'


def metadata(name="a", replicas=1, cores=1):
    counts = f"num_replicas = {replicas}, num_cores_per_replica = {cores}"
    return f'"tf.TPUReplicateMetadata"() {{{mark(name)[1:-1]}, {counts}}} : () -> ()'
