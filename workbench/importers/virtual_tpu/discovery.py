"""Local answers to the calls with which a script finds, connects to and initializes a TPU."""

import math
from typing import Any, NamedTuple

import numpy as np

from workbench.importers.virtual_tpu.internals import Answers, hardware_feature

_TASK = "/job:localhost/replica:0/task:0"


class _Device(NamedTuple):
    name: str
    device_type: str


class TpuSystem:
    """One host with `cores` cores. They are paired into chips if their number is even, as on a TPU v3."""

    def __init__(self, tf: Any, cores: int) -> None:
        self.tf, self.cores = tf, cores
        self._resolver_class = self._make_resolver_class()

    def topology(self) -> Any:
        on_chip = 1 if self.cores % 2 else 2
        chips = self.cores // on_chip
        rows = max(count for count in range(1, math.isqrt(chips) + 1) if chips % count == 0)
        coordinates = [(x, y, 0, core) for y, x, core in np.ndindex(rows, chips // rows, on_chip)]
        return self.tf.tpu.experimental.Topology(
            mesh_shape=[chips // rows, rows, 1, on_chip], device_coordinates=np.array([coordinates])
        )

    def strategy(self, cores_per_replica: int) -> Any:
        """Return a `TPUStrategy` over all the cores. Several cores for a replica mean XLA's SPMD partitioning."""
        tf, topology = self.tf, self.topology()
        if cores_per_replica == 1:
            return tf.distribute.TPUStrategy(self._resolver_class())
        cores = topology.device_coordinates.reshape(-1, cores_per_replica, 4)
        return tf.distribute.TPUStrategy(
            self._resolver_class(),
            experimental_device_assignment=tf.tpu.experimental.DeviceAssignment(topology, cores),
            experimental_spmd_xla_partitioning=True,
        )

    def answers(self) -> Answers:
        config, numbers = self.tf.config, range(self.cores)
        return Answers(
            resolver_class=self._resolver_class,
            topology=self.topology,
            logical_devices=[config.LogicalDevice(f"/device:TPU:{number}", "TPU") for number in numbers],
            physical_devices=[config.PhysicalDevice(f"/physical_device:TPU:{number}", "TPU") for number in numbers],
        )

    def _make_resolver_class(self) -> type:
        tf, cores = self.tf, self.cores
        devices = [_Device(f"{_TASK}/device:CPU:0", "CPU")]
        devices += [_Device(f"{_TASK}/device:TPU:{number}", "TPU") for number in range(cores)]

        class VirtualTpuResolver(tf.distribute.cluster_resolver.SimpleClusterResolver):  # type: ignore[misc,name-defined]
            """Takes the place of `TPUClusterResolver`, and finds the virtual TPU whichever one it is asked for."""

            tpu_hardware_feature = hardware_feature()

            def __init__(self, *arguments: Any, **keywords: Any) -> None:
                super().__init__(tf.train.ClusterSpec({}), num_accelerators={"TPU": cores})

            @classmethod
            def connect(cls, *arguments: Any, **keywords: Any) -> Any:
                return cls()

            def get_master(self) -> str:
                return ""

            def get_job_name(self) -> str:
                return "localhost"

            def get_tpu_system_metadata(self) -> Any:
                return tf.tpu.experimental.TPUSystemMetadata(cores, 1, cores, None, devices)

        return VirtualTpuResolver
