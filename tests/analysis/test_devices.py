import pytest

from tests.helpers import only
from tests.passes.tpu_modules import assignment, device, row_of_chips, system
from workbench import parse
from workbench.analysis.devices import DeviceName, is_tpu, module_devices, parse_device, replicated_core
from workbench.analysis.devices_of_clusters import host_device, host_devices, place
from workbench.ir import Dictionary, WorkbenchError
from workbench.protos import TopologyProto, encode


def cluster(module_attributes, cores=1, topology="", chosen=(), replicas=1):
    attributes = Dictionary(
        {"num_cores_per_replica": cores, "topology": topology, "device_assignment": assignment(chosen)}
    )
    body = f'"tf_device.cluster"() ({{ tf_device.return }}) {attributes} : () -> ()'
    if replicas > 1:
        body = f"tf_device.replicate {{n = {replicas} : i32}} {{\n{body}\ntf_device.return\n}}"
    return only(
        parse(f"module attributes {module_attributes} {{ func.func @main() {{\n{body}\nreturn }} }}"),
        "tf_device.cluster",
    )


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("/job:w/replica:0/task:3/device:TPU:1", DeviceName("w", 0, 3, "TPU", 1)),
        ("/task:1/device:TPU_SYSTEM:*", DeviceName(task=1, type="TPU_SYSTEM")),
        ("/cpu:0", DeviceName(type="CPU", id=0)),
        ("GPU:2", DeviceName(type="GPU", id=2)),
        ("", DeviceName()),
        ("TPU_REPLICATED_CORE_0", None),
        ("/job:w/rack:2", None),
    ],
)
def test_device_names(text, name):
    assert parse_device(text) == name
    assert name is None or parse_device(str(name)) == name


def test_cores_by_name_and_by_alias():
    assert [replicated_core(name) for name in ("/device:TPU_REPLICATED_CORE:3", "/device:TPU:3")] == [3, None]
    assert [is_tpu(name) for name in ("TPU_REPLICATED_CORE_1", device("TPU:0"), device("TPU_SYSTEM:0"))] == [
        True,
        True,
        False,
    ]


def test_devices_may_be_a_dictionary_but_must_be_names():
    assert module_devices(parse('module attributes {tf.devices = {"/device:CPU:0"}} {}')) == (
        DeviceName(type="CPU", id=0),
    )
    with pytest.raises(WorkbenchError, match="not a device name"):
        module_devices(parse('module attributes {tf.devices = ["laptop"]} {}'))


def test_without_a_topology_each_replica_gets_the_next_core():
    placement = place(cluster(system(2, tasks=2), replicas=4))
    assert placement.devices_of(0) == [device(f"TPU:{index}", task) for task in (0, 1) for index in (0, 1)]
    assert (placement.compiler, placement.ordinals) == (device("CPU:0"), None)


def test_an_assignment_picks_cores_across_hosts():
    placement = place(cluster(system(2, tasks=2), 2, row_of_chips(2, tasks=2), [3, 0, 1, 2], replicas=2))
    assert placement.ordinals == ((3, 0), (1, 2))
    assert placement.devices_of(0) == [device("TPU:1", 1), device("TPU:1", 0)]
    assert placement.hosts_of(1) == [device("CPU:0", 0), device("CPU:0", 1)]


def test_xla_numbers_cores_by_their_place_in_the_mesh_whichever_host_has_them():
    """TensorFlow's own rewrite gives 4 and 3."""
    points = [(0, 0, 0), (0, 1, 0), (1, 1, 0), (1, 0, 0), (1, 0, 1), (1, 1, 1), (0, 1, 1), (0, 0, 1)]
    coordinates = [number for x, y, core in points for number in (x, y, 0, core)]
    topology = TopologyProto(
        mesh_shape=[2, 2, 1, 2], num_tasks=2, num_tpu_devices_per_task=4, device_coordinates=coordinates
    )
    op = cluster(system(4, tasks=2), 2, encode(topology))
    op["device_assignment"] = [0, 1, 0, 0, 1, 0, 0, 1]
    assert place(op).ordinals == ((4, 3),)
    assert place(op).devices_of(1) == [device("TPU:0", 1)]


def test_hosts():
    assert host_device(cluster(system(2, tasks=2), 1, row_of_chips(2, tasks=2), [2])) == device("CPU:0", 1)
    assert host_devices(cluster(system(4), cores=2, replicas=2)) == ["TPU_REPLICATED_HOST_0", "TPU_REPLICATED_HOST_1"]
    assert host_device(cluster('{tf.devices = ["/device:GPU:0", "/device:CPU:0"]}')) == "/device:CPU:0"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (('{tf.devices = ["/device:TPU:0"]}',), "no TPU_SYSTEM"),
        ((system(4), 1, "", (), 2), "2 replicas do not fit the module's 4 TPUs"),
        ((system(2), 2), "need a 'topology'"),
        ((system(2), 1, "", [0]), "no meaning without"),
        ((system(2), 1, "a ring", [0]), "not a serialized TopologyProto"),
        ((system(2), 1, row_of_chips(4), [0]), "1 tasks of 4 TPUs"),
        ((system(2), 2, row_of_chips(2), [0]), "4 numbers for each of 2 cores"),
        ((system(2), 2, row_of_chips(2), [1, 1]), "twice"),
        ((system(2), 1, row_of_chips(2), [2]), "does not have"),
    ],
)
def test_placements_that_cannot_be(arguments, message):
    with pytest.raises(WorkbenchError, match=message):
        place(cluster(*arguments))
