import glob
import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
from jax._src import hardware_utils

from workbench.ir import WorkbenchError
from workbench.xla import choose_devices, devices, jaxlib


def in_new_process(code, **given):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("JAX_", "XLA_", "TPU_"))}
    environment |= given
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


@pytest.mark.parametrize("model", [*hardware_utils._TPU_PCI_DEVICE_IDS, "0x0042"])
def test_a_tpu_machine_has_a_chip_that_jax_knows(tmp_path, monkeypatch, model):
    card = tmp_path / "0000:00:04.0"
    card.mkdir()
    (card / "vendor").write_text("0x1ae0\n")
    (card / "device").write_text(f"{model}\n")
    monkeypatch.setattr(glob, "glob", lambda pattern: [str(card / "vendor")])
    monkeypatch.setattr(jaxlib.Path, "glob", lambda folder, pattern: [])
    assert jaxlib.is_tpu_machine() is (model != "0x0042")


@pytest.mark.skipif(jaxlib.is_tpu_machine(), reason="needs a machine without a TPU")
@pytest.mark.parametrize(
    "own",
    [{}, {"TPU_ACCELERATOR_TYPE": "v4-8", "TPU_LOG_DIR": "logs", "XLA_FLAGS": "--xla_cpu_enable_fast_math=false"}],
)
def test_the_environment_stays_the_users_and_libtpu_stays_unloaded(tmp_path, own):
    (library := tmp_path / "empty.so").touch()
    code = """
import json, os
before = dict(os.environ)
import workbench
from workbench.xla import choose_devices
is_untouched = before == dict(os.environ)
from jax._src import xla_bridge
by_jax, loads = dict(os.environ), []
xla_bridge.make_tpu_client = lambda *arguments: loads.append(1)
choose_devices(2)
print(json.dumps([is_untouched, by_jax == dict(os.environ), os.environ["TPU_SKIP_MDS_QUERY"], loads]))
"""
    assert in_new_process(code, TPU_LIBRARY_PATH=str(library), **own) == [True, True, "1", []]


def test_importing_the_package_does_not_import_jax():
    assert in_new_process("import json, sys, workbench.xla; print(json.dumps('jax' in sys.modules))") is False


def test_a_program_for_one_device_has_no_idle_neighbours():
    (device,) = choose_devices(1, "cpu").members
    assert device.client.devices() == [device]
