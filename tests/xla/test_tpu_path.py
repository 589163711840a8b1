"""What is done differently for a TPU, on CPU devices that are labelled as TPUs."""

import re

import numpy as np
import pytest

import workbench as wb
from tests.runtime.building import compile_op, f32, module, run
from workbench import examples
from workbench.xla import choose_devices, compile_for, devices, jaxlib, tpu_library

DOUBLE = """func.func @main(%x: $T) -> $T {
  %0 = "tf.AddV2"(%x, %x) : ($T, $T) -> $T
  return %0 : $T
}"""
WIDE = """func.func @main(%x: tensor<2xcomplex<f64>>) -> tensor<2xf64> {
  %0 = "stablehlo.real"(%x) : (tensor<2xcomplex<f64>>) -> tensor<2xf64>
  return %0 : tensor<2xf64>
}"""


@pytest.fixture(autouse=True)
def tpus(monkeypatch):
    present = devices.present_devices() | {"tpu": jaxlib.private_cpu_devices(16)}
    monkeypatch.setattr(devices, "present_devices", lambda: present)
    return present["tpu"]


def on_two_replicas(*numbers):
    assignment = {"computation_devices": [{"replica_device_ids": numbers}]}
    return f"""func.func @main(%a: $T, %b: $T) -> ($T, $T) {{
      {compile_op(DOUBLE, replicas=2, device_assignment=assignment)}
      %0:2 = tf_device.replicate([%a, %b] as %x: $T) {{n = 2 : i32}} {{
        %y = "tf.TPUExecute"(%x, %key#1) : ($T, $K) -> $T
        tf_device.return %y : $T
      }}
      return %0#0, %0#1 : $T, $T
    }}"""


@pytest.mark.parametrize("name", ["dense", "data_parallel_sgd", "replica_groups", "spmd_split"])
def test_a_program_gives_what_it_gives_on_the_cpu(name):
    trace = wb.trace(examples.load(name))
    on_tpu, on_cpu = trace.run(), trace.run(device="cpu")
    assert any("TPU" in device for device in on_tpu.devices)
    np.testing.assert_equal((on_tpu.outputs, on_tpu.variables), (on_cpu.outputs, on_cpu.variables))


def test_host_transfers_reach_the_compiler_with_their_callbacks(monkeypatch):
    """No CPU client can compile `send` and `recv`, so this is as far as they go."""
    seen = []

    def compile_and_load(program, members, replicas, cores, callbacks, **options):
        seen.append((str(program), callbacks))
        raise ValueError("stopped at the compiler")

    monkeypatch.setattr(jaxlib, "compile_and_load", compile_and_load)
    with pytest.raises(wb.WorkbenchError, match="stopped at the compiler"):
        wb.trace(examples.load("outside_compilation")).run()
    [(text, callbacks)] = seen
    assert "stablehlo.send" in text and "stablehlo.recv" in text
    assert len(callbacks) == len(set(re.findall(r'_workbench_transfer = "(\d+)"', text)))


def test_replicas_run_where_the_device_assignment_says(monkeypatch):
    loaded, compile_and_load = [], jaxlib.compile_and_load
    monkeypatch.setattr(
        jaxlib,
        "compile_and_load",
        lambda *given, **options: loaded.append(given[1]) or compile_and_load(*given, **options),
    )
    result = run(on_two_replicas(5, 1), f32(1, 2), f32(3, 4))
    assert [[device.id for device in members] for members in loaded] == [[5, 1]]
    np.testing.assert_equal(result.outputs, [[2, 4], [6, 8]])


def test_an_assignment_for_a_larger_slice_is_not_dropped_silently():
    result = run(on_two_replicas(0, 16), f32(1, 2), f32(3, 4))
    assert any("not as in the device assignment" in device for device in result.devices)


def test_an_assignment_means_nothing_on_the_cpu():
    assert choose_devices(2, "cpu", [100, 7]) == choose_devices(2, "cpu")


@pytest.mark.parametrize("numbers", [(3, 3), (0, 1, 2)])
def test_an_assignment_gives_each_core_its_own_device(numbers):
    with pytest.raises(wb.WorkbenchError, match=r"test\.mlir:2:.* a device of its own"):
        run(on_two_replicas(*numbers), f32(1, 2), f32(3, 4))


def test_complex128_is_refused_at_its_op(monkeypatch):
    refusal = r"test\.mlir:2:.*'stablehlo\.real' op uses complex128"
    with pytest.raises(wb.WorkbenchError, match=refusal):
        run(WIDE, np.array([1j, 2]))
    assert run(WIDE, np.array([1j, 2]), device="cpu").outputs[0].tolist() == [0, 2]
    monkeypatch.setattr(tpu_library, "is_installed", lambda: True)
    with pytest.raises(wb.WorkbenchError, match=refusal):
        compile_for(module(WIDE), "v5e:2x2")


@pytest.mark.parametrize(("target", "expected"), [("v4:2x2x1", {"chip_config_name": "megacore"}), ("v5e:2x2", {})])
def test_the_two_cores_of_a_v4_chip_are_asked_for_as_one_device(monkeypatch, target, expected):
    def describe(name, platform, **options):
        return jaxlib.topologies.TopologyDescription([options])

    monkeypatch.setattr(jaxlib.topologies, "get_topology_desc", describe)
    assert jaxlib.topology_devices(target) == [expected]
