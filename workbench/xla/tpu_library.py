"""Keeping libtpu quiet off a TPU machine, where it would otherwise ask the network what machine this is."""

import importlib.util
import os
from functools import cache
from pathlib import Path

OFFLINE_ENVIRONMENT = {
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_LOG_DIR": "disabled",
}

_GOOGLE = "0x1ae0"
_TPU_CHIPS = ("0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076")


def is_installed() -> bool:
    return importlib.util.find_spec("libtpu") is not None or "TPU_LIBRARY_PATH" in os.environ


@cache
def is_tpu_machine(root: Path = Path("/")) -> bool:
    """Whether a TPU chip is attached. Google's network cards and disks have the same PCI vendor."""
    return any(map(_is_tpu_chip, root.glob("sys/bus/pci/devices/*"))) or any(root.glob("dev/accel[0-9]*"))


def guard() -> None:
    """Off a TPU machine, give libtpu its offline environment before anything can load it."""
    if is_installed() and not is_tpu_machine():
        os.environ.update(OFFLINE_ENVIRONMENT)
        if "JAX_PLATFORMS" not in os.environ and not _has_other_accelerators():
            os.environ["JAX_PLATFORMS"] = "cpu"


def _is_tpu_chip(device: Path) -> bool:
    try:
        vendor, model = ((device / name).read_text().strip() for name in ("vendor", "device"))
    except OSError:
        return False
    return vendor == _GOOGLE and model in _TPU_CHIPS


@cache
def _has_other_accelerators() -> bool:
    """Whether JAX has a plugin, such as CUDA's, that `JAX_PLATFORMS=cpu` would turn off."""
    from importlib.metadata import entry_points

    return bool(
        importlib.util.find_spec("jax_plugins")
        or os.environ.get("PJRT_NAMES_AND_LIBRARY_PATHS")
        or entry_points(group="jax_plugins")
    )
