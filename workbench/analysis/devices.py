"""Device names, the devices of a module, and the aliases that stand for them under replication."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from workbench.ir import Module, Op

CORE_ALIAS, HOST_ALIAS = "TPU_REPLICATED_CORE", "TPU_REPLICATED_HOST"

_NAME = r"[A-Za-z]\w*|\*"
_NUMBER = r"\d{1,9}|\*"
_LOCAL_NAME = re.compile(r"[A-Za-z]\w*:\d+", re.ASCII)
_PART = re.compile(
    rf"/job:(?P<job>{_NAME})|/replica:(?P<replica>{_NUMBER})|/task:(?P<task>{_NUMBER})"
    rf"|/device:(?P<type>{_NAME})(?::(?P<id>{_NUMBER}))?|/(?P<old_type>(?i:cpu|gpu)):(?P<old_id>{_NUMBER})",
    re.ASCII,
)


class DeviceName(NamedTuple):
    """`/job:worker/replica:0/task:1/device:TPU:2`, of which any part may be missing."""

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    type: str | None = None
    id: int | None = None

    @property
    def host(self) -> DeviceName:
        """The CPU that drives this device."""
        return self._replace(type="CPU", id=0)

    def __str__(self) -> str:
        parts = {"job": self.job, "replica": self.replica, "task": self.task}
        device = f"/device:{self.type}:{'*' if self.id is None else self.id}" if self.type else ""
        return "".join(f"/{part}:{value}" for part, value in parts.items() if value is not None) + device


@lru_cache(maxsize=4096)
def parse_device(text: str) -> DeviceName | None:
    """The parts of a name, which may be as short as `CPU:0`; None if `text` is no name, but perhaps an alias."""
    if _LOCAL_NAME.fullmatch(text):
        text = f"/device:{text}"
    parts: dict[str, str] = {}
    position = 0
    while position < len(text) and text != "/":
        if not (found := _PART.match(text, position)):
            return None
        parts |= {part: value for part, value in found.groupdict().items() if value not in (None, "*")}
        position = found.end()
    if "old_type" in parts:
        parts["type"] = parts["old_type"].upper()
    numbers = (parts.get("replica"), parts.get("task"), parts.get("id", parts.get("old_id")))
    replica, task, id_ = (None if number is None else int(number) for number in numbers)
    return DeviceName(parts.get("job"), replica, task, parts.get("type"), id_)


def module_devices(op: Op) -> tuple[DeviceName, ...]:
    """The `tf.devices` of the module that `op` is, or is in. None are listed if it lacks the attribute."""
    module = op if isinstance(op, Module) else Module.around(op)
    listed = module.get("tf.devices", ())
    if not isinstance(listed, tuple | Mapping):
        raise module.error("needs 'tf.devices' to be a list or a dictionary of device names")
    devices = []
    for text in listed:
        if not isinstance(text, str) or (device := parse_device(text)) is None:
            raise module.error(f"lists {text!r} in 'tf.devices', which is not a device name")
        devices.append(device)
    return tuple(devices)


def core_alias(core: int) -> str:
    """The name, inside a `tf_device.replicate`, of each replica's logical core `core`."""
    return f"{CORE_ALIAS}_{core}"


def host_alias(core: int) -> str:
    """The name, inside a `tf_device.replicate`, of the host of each replica's logical core `core`."""
    return f"{HOST_ALIAS}_{core}"


def replicated_core(device: str) -> int | None:
    """The logical core that `/device:TPU_REPLICATED_CORE:1`, as graphs spell it, means; None for other devices."""
    name = parse_device(device)
    return (name.id or 0) if name and name.type == CORE_ALIAS else None


def is_tpu(device: str) -> bool:
    """Whether `device` names a TPU core, directly or by its alias."""
    name = parse_device(device)
    return name.type == "TPU" if name else device.startswith(CORE_ALIAS)
