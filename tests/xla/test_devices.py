import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from workbench.ir import WorkbenchError
from workbench.xla import choose_devices, devices, tpu_library


def in_new_process(code):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("JAX_", "XLA_"))}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True)
    return json.loads(done.stdout)


def pretend(monkeypatch, **counts):
    """Accelerators of the given kinds, with one count for each process."""

    class Device(SimpleNamespace):
        __hash__ = object.__hash__

    present = {kind: [] for kind in devices.KINDS}
    for kind, per_process in counts.items():
        owners = [process for process, count in enumerate(per_process) for _ in range(count)]
        present[kind] = [Device(id=n, process_index=owner, device_kind="Model X") for n, owner in enumerate(owners)]
    monkeypatch.setattr(devices, "present_devices", lambda: present)


def test_the_default_is_the_best_kind_that_has_enough(monkeypatch):
    pretend(monkeypatch, tpu=[2], gpu=[4])
    assert str(choose_devices(2)) == "2 TPU devices (Model X)"
    assert str(choose_devices(4)) == "4 GPU devices (Model X)"
    assert str(choose_devices(8)) == "8 virtual CPU devices (too few: 2 TPU devices (Model X), 4 GPU devices (Model X))"
    assert str(choose_devices(1, "cpu")) == "1 CPU device"


def test_devices_come_evenly_from_all_processes(monkeypatch):
    pretend(monkeypatch, tpu=[4, 4])
    chosen = choose_devices(4)
    assert [device.id for device in chosen.members] == [0, 1, 4, 5]
    assert str(chosen) == "4 TPU devices (Model X) in 2 processes"


@pytest.mark.parametrize(
    ("count", "kind", "message"),
    [
        (1, "tpu", r"there is no TPU: JAX has only 1 GPU device \(Model X\) and the CPU here; .*\[tpu\]"),
        (2, "gpu", "needs 2 GPU devices, but JAX has only 1 GPU device.*'cpu' has as many"),
        (1, "npu", "choose tpu, gpu or cpu"),
        (10**6, "cpu", "over the limit"),
    ],
)
def test_asking_for_what_is_not_there(monkeypatch, count, kind, message):
    pretend(monkeypatch, gpu=[1])
    with pytest.raises(WorkbenchError, match=message):
        choose_devices(count, kind)


def test_there_are_enough_cpu_devices_after_jax_has_started():
    import jax

    before = jax.devices("cpu")
    assert len(set(choose_devices(20, "cpu").members)) == 20
    assert jax.devices("cpu") == before


@pytest.mark.parametrize(("model", "expected"), [("0x0063", True), ("0x0042", False)])
def test_a_tpu_machine_is_known_by_its_chips(tmp_path, model, expected):
    card = tmp_path / "sys/bus/pci/devices/0000:00:04.0"
    card.mkdir(parents=True)
    (card / "vendor").write_text("0x1ae0\n")
    (card / "device").write_text(f"{model}\n")
    assert tpu_library.is_tpu_machine(tmp_path) is expected


@pytest.mark.parametrize("has_chips", [True, False])
def test_the_offline_environment_is_for_other_machines_only(monkeypatch, has_chips):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(tpu_library, "is_installed", lambda: True)
    monkeypatch.setattr(tpu_library, "is_tpu_machine", lambda: has_chips)
    monkeypatch.setattr(tpu_library, "_has_other_accelerators", lambda: True)
    tpu_library.guard()
    assert os.environ == ({} if has_chips else tpu_library.OFFLINE_ENVIRONMENT)


@pytest.mark.skipif(not tpu_library.is_installed() or tpu_library.is_tpu_machine(), reason="needs libtpu, and no TPU")
def test_starting_jax_does_not_load_libtpu():
    code = """
import json, pathlib, jax
from workbench.xla import choose_devices
print(json.dumps([choose_devices(2, "cpu").kind, "libtpu.so" in pathlib.Path("/proc/self/maps").read_text()]))
"""
    assert in_new_process(code) == ["cpu", False]


def test_importing_the_package_does_not_import_jax():
    assert in_new_process("import json, sys, workbench.xla; print(json.dumps('jax' in sys.modules))") is False


def test_a_program_for_one_device_has_no_idle_neighbours():
    (device,) = choose_devices(1, "cpu").members
    assert device.client.devices() == [device]
