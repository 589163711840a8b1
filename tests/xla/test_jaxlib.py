import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src import compiler
from jax.experimental.compilation_cache import compilation_cache

from workbench import parse
from workbench.ir import WorkbenchError, parse_type
from workbench.xla import choose_devices, jaxlib
from workbench.xla.executable import Executable, HostCallback, put

SQUARE = """
func.func @main(%x: tensor<2xf64> {tf.aliasing_output = 0}) -> tensor<2xf64> {
  %0 = "chlo.square"(%x) : (tensor<2xf64>) -> tensor<2xf64>
  return %0 : tensor<2xf64>
}
"""


def test_a_lowered_function_is_flat_stablehlo():
    module = jaxlib.lower(lambda x, unused: jnp.where(x > 0, jnp.square(x), 1), [parse_type("tensor<3xf64>")] * 2)
    (main,) = module.functions
    assert {op.dialect for op in main.body.ops_without_terminator} == {"stablehlo"}
    assert main.signature.text == "(tensor<3xf64>, tensor<3xf64>) -> tensor<3xf64>"
    assert not jax.config.values["jax_enable_x64"]


def test_expanded_chlo_keeps_location_and_lineage():
    module = parse(SQUARE, "f.mlir")
    expanded = jaxlib.without_chlo(module)
    (square,), (multiply,) = module.walk("chlo.square"), expanded.walk("stablehlo.multiply")
    assert (multiply.origins, multiply.location) == ((square.id,), square.location)
    assert "stablehlo.multiply %arg0, %arg0 : tensor<2xf64>" in jaxlib.to_mlir(expanded).operation.get_asm()


def test_running_keeps_wide_types_and_leaves_its_arguments_alone():
    executable = Executable(parse(SQUARE), choose_devices(2, "cpu"), replicas=2)
    once = executable.run([[np.array([1 + 2**-40, 2])], [np.array([3.0, 4])]])
    twice = executable.run(once[::-1])
    assert np.asarray(once[0][0]).tolist() == [(1 + 2**-40) ** 2, 4]
    assert np.asarray(twice[0][0]).tolist() == [81, 256]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([[]], "takes 1 arguments, not 0"), ([[np.ones(3)]], "is a tensor<3xf64>, but"), ([], "for 0 devices, not 1")],
)
def test_wrong_arguments(arguments, message):
    with pytest.raises(WorkbenchError, match=message):
        Executable(parse(SQUARE), choose_devices(1, "cpu")).run(arguments)


def test_every_replica_calls_the_host():
    call = '"stablehlo.custom_call"(%x) {call_target_name = "xla_ffi_python_cpu_callback", api_version = 4 : i32, backend_config = {index = 0 : ui64}}'
    module = parse(SQUARE.replace('"chlo.square"(%x)', call))
    executable = Executable(module, choose_devices(3, "cpu"), 3, callbacks=[HostCallback(lambda x: [x + 0.5])])
    results = executable.run([[np.full(2, float(replica))] for replica in range(3)])
    assert [np.asarray(result)[0] for (result,) in results] == [0.5, 1.5, 2.5]


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ('"tf.Square"(%x)', "f.mlir:3:8: .*legalize"),
        ('"stablehlo.and"(%x)', "f.mlir:3:8: .*2 operands"),
        (
            '"stablehlo.custom_call"(%x) {call_target_name = "absent", api_version = 4 : i32, backend_config = {}}',
            "XLA .* on 1 CPU device: .*absent",
        ),
    ],
)
def test_a_program_that_cannot_run_is_an_error_of_ours(op, message):
    with pytest.raises(WorkbenchError, match=message):
        Executable(parse(SQUARE.replace('"chlo.square"(%x)', op), "f.mlir"), choose_devices(1, "cpu")).run(
            [[np.ones(2)]]
        )


def test_compiling_for_several_cores_logs_nothing(capfd):
    module = parse("""
    func.func @main(%x: tensor<2xf32> {mhlo.sharding = "{devices=[2]0,1}"}) -> tensor<2xf32> {
      %0 = "stablehlo.negate"(%x) : (tensor<2xf32>) -> tensor<2xf32>
      return %0 : tensor<2xf32>
    }""")
    Executable(module, choose_devices(2, "cpu"), cores=2)
    assert capfd.readouterr().err == ""


def test_any_array_can_be_put_on_a_device():
    first, second = choose_devices(2, "cpu").members
    wide = np.arange(6, dtype=np.int64).reshape(2, 3).T + 2**40
    placed = put(wide, first)
    spread = jax.device_put(np.float32([1, 2]), jax.NamedSharding(jax.sharding.Mesh([first, second], "x"), jax.P("x")))
    assert put(placed, first) is placed
    for array in wide, placed, spread, jnp.ones(2, jnp.bfloat16), np.bool_(True):
        moved = put(array, second)
        assert (moved.devices(), moved.dtype, moved.tolist()) == ({second}, array.dtype, array.tolist())


def test_a_compilation_that_fails_in_the_background_is_a_located_error_at_each_use():
    text = SQUARE.replace('"chlo.square"(%x)', '"stablehlo.custom_call"(%x) {call_target_name = "nowhere"}')
    executable = Executable(parse(text, "f.mlir"), choose_devices(1, "cpu"), in_background=True)
    for use in executable.wait, lambda: executable.run([[np.ones(2)]]):
        with pytest.raises(WorkbenchError, match=r"(?s)f\.mlir.*XLA cannot compile.*nowhere"):
            use()


def test_the_users_persistent_cache_serves_the_same_program_and_no_other(tmp_path, monkeypatch):
    settings = {"jax_compilation_cache_dir": str(tmp_path), "jax_persistent_cache_min_compile_time_secs": 0}
    before = {name: jax.config.values[name] for name in settings}
    compile_, compiled = compiler.backend_compile_and_load, []
    monkeypatch.setattr(compiler, "backend_compile_and_load", lambda *given: compiled.append(1) or compile_(*given))

    def result(text):
        return np.asarray(Executable(parse(text), choose_devices(1, "cpu")).run([[np.full(2, 3.0)]])[0][0]).tolist()

    def configure(values):
        for name, value in values.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()

    configure(settings)
    try:
        assert [result(SQUARE), result(SQUARE), len(compiled)] == [[9, 9], [9, 9], 1]
        assert [result(SQUARE.replace("chlo.square", "stablehlo.negate")), len(compiled)] == [[-3, -3], 2]
    finally:
        configure(before)
