"""Which TPU core, and which host, runs each part of a cluster.

A topology gives each core's coordinates (x, y, z, core) in the mesh. A device assignment lists the coordinates
of every logical core of every replica. Without the two, each replica gets one core, in order.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from workbench.analysis.devices import DeviceName, host_alias, module_devices
from workbench.dialects.tf_device import Replicate
from workbench.ir import Op, WorkbenchError

_MESH_RANK = 4

_Coordinates = tuple[int, ...]


@dataclass(frozen=True)
class Placement:
    compiler: str
    """The host that compiles the cluster."""
    cores: tuple[tuple[DeviceName, ...], ...]
    """By replica, then by logical core."""
    ordinals: tuple[tuple[int, ...], ...] | None
    """XLA's numbers for `cores`, which count through the mesh by core, x, y and then z; None without a topology."""

    def devices_of(self, core: int) -> list[str]:
        """The device of the logical core `core`, in each replica."""
        return [str(replica[core]) for replica in self.cores]

    def hosts_of(self, core: int) -> list[str]:
        return [str(replica[core].host) for replica in self.cores]


def replica_count(cluster: Op) -> int:
    replicate = cluster.enclosing(Replicate)
    return replicate.n if replicate else 1


def core_count(cluster: Op) -> int:
    """How many logical cores one replica has."""
    cores = int(cluster.require("num_cores_per_replica", int)) if "num_cores_per_replica" in cluster else 1
    if cores < 1:
        raise cluster.error(f"needs 'num_cores_per_replica' to be at least 1, not {cores}")
    return cores


def place(cluster: Op, replicas: int | None = None) -> Placement:
    """The devices of a `tf_device.cluster` or `cluster_func`, from its attributes and the module's devices."""
    cluster.require("num_cores_per_replica", int)
    topology, assignment = cluster.require("topology", str), cluster.require("device_assignment", tuple)
    for index, coordinate in enumerate(assignment):
        if not isinstance(coordinate, int):
            raise cluster.error(f"has {coordinate!r} at index {index} of 'device_assignment', which is no integer")
    devices, cores = module_devices(cluster), core_count(cluster)
    try:
        return _place(devices, replicas or replica_count(cluster), cores, topology, assignment)
    except WorkbenchError as error:
        raise cluster.error(f"cannot be given TPU devices: {error.message}") from None


def first_core(computation: Op, replica: int) -> tuple[int, int]:
    """Return the task and the ordinal of the first core of `replica`. The module need not list its devices."""
    from workbench.protos import TopologyProto, decode

    topology = decode(TopologyProto, str(computation.get("topology", "")))
    if topology is None or not topology.num_tasks:
        tpus = sorted((tpu.task or 0, tpu.id or 0) for tpu in module_devices(computation) if tpu.type == "TPU")
        return tpus[replica] if replica < len(tpus) else (0, replica)
    start = replica * core_count(computation) * _MESH_RANK
    point = tuple(computation.require("device_assignment", tuple)[start : start + _MESH_RANK])
    _, mesh = _read_topology(computation["topology"], topology.num_tasks, topology.num_tpu_devices_per_task)
    if point not in mesh:
        raise computation.error(f"has a 'device_assignment' that gives replica {replica} no core of its 'topology'")
    return divmod(mesh[point], int(topology.num_tpu_devices_per_task))


def host_devices(cluster: Op) -> list[str]:
    """The host of each logical core: an alias under replication, and the module's CPU if it has no TPU."""
    if cluster.enclosing(Replicate):
        return [host_alias(core) for core in range(core_count(cluster))]
    devices = module_devices(cluster)
    if any(device.type == "TPU" for device in devices):
        return [str(core.host) for core in place(cluster).cores[0]]
    hosts = [device for device in devices if device == device.host]
    if not hosts:
        raise cluster.error("has no host: the module's 'tf.devices' lists no CPU:0")
    return [str(next((host for host in hosts if host.job == "chief"), hosts[0]))] * core_count(cluster)


def host_device(cluster: Op) -> str:
    """The device for the ops of `cluster` that run outside it."""
    return host_devices(cluster)[0]


@lru_cache(maxsize=64)
def _place(
    devices: tuple[DeviceName, ...], replicas: int, cores: int, topology: str, assignment: _Coordinates
) -> Placement:
    systems = _tpu_systems(devices)
    tasks = _cores_by_task(devices, systems)
    tpus = [core for task in tasks for core in task]
    compiler = str(systems[0].host)
    if not topology:
        if assignment:
            raise WorkbenchError("'device_assignment' has no meaning without a 'topology'")
        if cores != 1:
            raise WorkbenchError(f"{cores} cores per replica need a 'topology' and a 'device_assignment'")
        if not tpus or replicas not in (1, len(tpus)):
            raise WorkbenchError(f"without a 'topology', {replicas} replicas do not fit the module's {len(tpus)} TPUs")
        return Placement(compiler, tuple((core,) for core in tpus[:replicas]), None)

    shape, mesh = _read_topology(topology, len(tasks), len(tasks[0]))
    chosen = _coordinates(assignment, replicas * cores, "'device_assignment'")
    for point in chosen:
        if point not in mesh:
            raise WorkbenchError(f"'device_assignment' names the core at {point}, which 'topology' does not have")
    by_replica = [chosen[at : at + cores] for at in range(0, len(chosen), cores)]
    names = tuple(tuple(tpus[mesh[point]] for point in replica) for replica in by_replica)
    ordinals = tuple(tuple(_ordinal(point, shape) for point in replica) for replica in by_replica)
    return Placement(compiler, names, ordinals)


def _ordinal(point: _Coordinates, shape: _Coordinates) -> int:
    (x, y, z, core), (width, height, _, cores_per_chip) = point, shape
    return ((z * height + y) * width + x) * cores_per_chip + core


def _tpu_systems(devices: Sequence[DeviceName]) -> list[DeviceName]:
    systems = [device for device in devices if (device.type, device.id) == ("TPU_SYSTEM", 0)]
    if not systems:
        raise WorkbenchError("the module's 'tf.devices' lists no TPU_SYSTEM:0")
    for system in systems:
        if (system.job, system.replica) != (systems[0].job, systems[0].replica):
            raise WorkbenchError(f"{systems[0]} and {system} are in different jobs or replicas")
    return sorted(systems, key=lambda system: system.task or 0)


def _cores_by_task(devices: Sequence[DeviceName], systems: Sequence[DeviceName]) -> list[list[DeviceName]]:
    tasks: dict[DeviceName, list[DeviceName]] = {system.host: [] for system in systems}
    for device in sorted(devices, key=lambda device: device.id or 0):
        if device.type == "TPU" and device.host in tasks:
            tasks[device.host].append(device)
    if len(counts := {len(cores) for cores in tasks.values()}) > 1:
        raise WorkbenchError(f"every task needs the same number of TPUs, but they have {min(counts)} to {max(counts)}")
    return list(tasks.values())


def _read_topology(serialized: str, tasks: int, cores_per_task: int) -> tuple[_Coordinates, dict[_Coordinates, int]]:
    """The mesh's shape; and for each core's coordinates, its index among the cores of all tasks."""
    # Most modules have no topology, and need not wait for protobuf to load.
    from workbench.protos import TopologyProto, decode

    if (topology := decode(TopologyProto, serialized)) is None:
        raise WorkbenchError("'topology' is not a serialized TopologyProto")
    shape = tuple(topology.mesh_shape)
    if len(shape) != _MESH_RANK or min(shape) < 1:
        raise WorkbenchError(f"the mesh of 'topology' needs {_MESH_RANK} positive sizes, not {shape}")
    if (topology.num_tasks, topology.num_tpu_devices_per_task) != (tasks, cores_per_task):
        raise WorkbenchError(
            f"'topology' has {topology.num_tasks} tasks of {topology.num_tpu_devices_per_task} TPUs, "
            f"but 'tf.devices' has {tasks} of {cores_per_task}"
        )
    points = _coordinates(topology.device_coordinates, tasks * cores_per_task, "'topology'")
    for point in points:
        if not all(0 <= coordinate < size for coordinate, size in zip(point, shape, strict=True)):
            raise WorkbenchError(f"'topology' has a core at {point}, outside its mesh of {shape}")
    return shape, {point: index for index, point in enumerate(points)}


def _coordinates(numbers: Sequence[int], cores: int, source: str) -> list[_Coordinates]:
    if len(numbers) != cores * _MESH_RANK:
        raise WorkbenchError(
            f"{source} needs {_MESH_RANK} numbers for each of {cores} cores, not {len(numbers)} in all"
        )
    points = [tuple(map(int, numbers[start : start + _MESH_RANK])) for start in range(0, len(numbers), _MESH_RANK)]
    if len(set(points)) < cores:
        repeated = next(point for index, point in enumerate(points) if point in points[:index])
        raise WorkbenchError(f"{source} names the core at {repeated} twice")
    return points
