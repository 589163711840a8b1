import pytest

from workbench import parse
from workbench.ir import WorkbenchError
from workbench.xla import compile_for, tpu_library

needs_libtpu = pytest.mark.skipif(not tpu_library.is_installed(), reason="needs the tpu extra")

LAYER = """
func.func @main(%x: tensor<256x256xf32>, %w: tensor<256x256xf32>) -> tensor<256x256xf32> {
  %0 = stablehlo.dot %x, %w : (tensor<256x256xf32>, tensor<256x256xf32>) -> tensor<256x256xf32> loc("dense/MatMul")
  %1 = stablehlo.tanh %0 : tensor<256x256xf32> loc("dense/Tanh")
  %2 = "stablehlo.all_reduce"(%1) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %sum = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %sum : tensor<f32>
  }) {replica_groups = dense<> : tensor<0x0xi64>} : (tensor<256x256xf32>) -> tensor<256x256xf32>
  return %2 : tensor<256x256xf32>
}
"""

GRAM_MATRIX = """
func.func @main(%x: tensor<100000x8xf32>) -> tensor<100000x100000xf32> {
  %0 = stablehlo.dot_general %x, %x, contracting_dims = [1] x [1] : (tensor<100000x8xf32>, tensor<100000x8xf32>) -> tensor<100000x100000xf32> loc("gram"("model.py":7:1))
  return %0 : tensor<100000x100000xf32>
}
"""


@needs_libtpu
def test_a_compilation_has_costs_passes_and_links():
    module = parse(LAYER)
    compiled = compile_for(module, "v5e:2x2", replicas=4)
    assert compiled.fits and compiled.chip == "TPU v5 lite"
    assert "all-reduce" in compiled.hlo and "T(8,128)" in compiled.hlo
    assert compiled.flops == pytest.approx(2 * 256**3, rel=0.01)
    assert (compiled.memory.arguments, compiled.memory.outputs) == (2 * 4 * 256**2, 4 * 256**2)
    assert 15 < compiled.memory.capacity / 2**30 < 16

    names = [name for name, _ in compiled.passes]
    assert names[0] == "input" and "layout-assignment" in names
    assert all(text.startswith("HloModule") for _, text in compiled.passes)
    fused = {op.id for op in module.walk("stablehlo.dot", "stablehlo.tanh")}
    assert [set(ids) for ids in compiled.fusions.values() if ids] == [fused]


@needs_libtpu
@pytest.mark.parametrize(
    ("target", "replicas", "chip"),
    [
        ("v4:2x2x1", 2, "TPU v4"),
        ("v5p:2x2x1", 4, "TPU v5"),
        ("v6e:1x1", 1, "TPU v6 lite"),
        ("v5e:16x16", 256, "TPU v5 lite"),
    ],
)
def test_each_generation(target, replicas, chip):
    compiled = compile_for(parse(LAYER), target, replicas, passes=False)
    assert (compiled.chip, compiled.fits, compiled.passes) == (chip, True, ())


@needs_libtpu
def test_a_program_that_does_not_fit_gets_the_verdict_and_its_largest_buffers():
    module = parse(GRAM_MATRIX)
    compiled = compile_for(module, "v5e:2x2")
    assert not compiled.fits and "memory" in compiled.verdict
    assert compiled.memory.total > compiled.memory.capacity
    largest = compiled.largest_buffers[0]
    assert largest.shape == "f32[100000,100000]" and largest.size >= 4 * 10**10
    assert largest.op_ids == (next(module.walk("stablehlo.dot_general")).id,)
    assert "gram at model.py:7:1" in str(compiled)


@needs_libtpu
def test_sharding_divides_the_memory():
    sharded = '{mhlo.sharding = "{devices=[4,1]<=[4]}"}'
    text = GRAM_MATRIX.replace("-> tensor<100000x100000xf32> {", f"-> (tensor<100000x100000xf32> {sharded}) {{")
    compiled = compile_for(parse(text), "v5e:2x2", cores=4, passes=False)
    assert compiled.fits and compiled.memory.outputs == pytest.approx(10**10, rel=0.01)


@needs_libtpu
@pytest.mark.parametrize(
    ("text", "target", "replicas", "message"),
    [
        (LAYER, "v5e:2x2", 8, "has 4 devices, but the program needs 8"),
        (LAYER, "v5e:3x3", 1, "does not know the target v5e:3x3"),
        (
            LAYER.replace("stablehlo.tanh %0 :", "stablehlo.custom_call @mine(%0) : (tensor<256x256xf32>) ->"),
            "v5e:2x2",
            1,
            "refuses.*mine",
        ),
        (LAYER.replace("@main", "@other"), "v5e:2x2", 1, "needs a function @main"),
    ],
    ids=["cores", "grid", "custom call", "no main"],
)
def test_refusals(text, target, replicas, message):
    with pytest.raises(WorkbenchError, match=message):
        compile_for(parse(text), target, replicas)


@pytest.mark.parametrize(
    ("target", "message"), [("v9:2x2", "no TPU target"), ("v5e", "such as"), ("v5e:999x999", "limit")]
)
def test_a_bad_target_is_refused_at_once(target, message):
    with pytest.raises(WorkbenchError, match=message):
        compile_for(parse(LAYER), target)


def test_without_libtpu_the_error_names_the_extra(monkeypatch):
    monkeypatch.setattr(tpu_library, "is_installed", lambda: False)
    with pytest.raises(WorkbenchError, match=r"tpu-workbench\[tpu\]"):
        compile_for(parse(LAYER), "v5e:2x2")
