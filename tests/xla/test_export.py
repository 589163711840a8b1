import numpy as np
import pytest

from workbench import parse
from workbench.ir import WorkbenchError
from workbench.xla import choose_devices, export_hlo, hlo_text, to_hlo
from workbench.xla.executable import Executable

ADD = """({
^bb0(%p: tensor<f32>, %q: tensor<f32>):
  %sum = stablehlo.add %p, %q : tensor<f32>
  stablehlo.return %sum : tensor<f32>
})"""
GROUPS = "replica_groups = dense<[[0, 2], [3, 1]]> : tensor<2x2xi64>"
X = np.arange(8, dtype="float32").reshape(2, 4)


def program(body, result, argument="tensor<2x4xf32>"):
    return f"func.func @main(%x: {argument}) -> {result} {{\n{body}\nreturn %y : {result}\n}}"


def one_op(op, result):
    return program(f"%y = {op} : (tensor<2x4xf32>) -> {result}", result)


def run(runnable, replicas=1):
    executable = Executable(runnable, choose_devices(replicas, "cpu"), replicas)
    return [np.asarray(results[0]).tolist() for results in executable.run([[X + 10 * n] for n in range(replicas)])]


@pytest.mark.parametrize(
    ("op", "result"),
    [
        (f'"stablehlo.all_reduce"(%x) {ADD} {{{GROUPS}}}', "tensor<2x4xf32>"),
        (f'"stablehlo.all_reduce"(%x) {ADD} {{replica_groups = dense<[[0, 1, 2], [3, -1, -1]]> : tensor<2x3xi64>}}', "tensor<2x4xf32>"),
        (f'"stablehlo.reduce_scatter"(%x) {ADD} {{{GROUPS}, scatter_dimension = 1}}', "tensor<2x2xf32>"),
        (f'"stablehlo.cross-replica-sum"(%x) {{{GROUPS}}}', "tensor<2x4xf32>"),
        (f'"stablehlo.all_gather"(%x) {{{GROUPS}, all_gather_dim = 1}}', "tensor<2x8xf32>"),
        (f'"stablehlo.all_to_all"(%x) {{{GROUPS}, split_dimension = 1, concat_dimension = 0, split_count = 2}}', "tensor<4x2xf32>"),
        (f'"stablehlo.all_to_all"(%x) {{{GROUPS}, split_dimension = 0, concat_dimension = 1, split_count = 2}}', "tensor<1x8xf32>"),
        (f'"stablehlo.all_to_all"(%x) {{{GROUPS}, split_dimension = 1, concat_dimension = 1, split_count = 2}}', "tensor<2x4xf32>"),
        ('"stablehlo.collective_permute"(%x) {source_target_pairs = dense<[[0, 1], [1, 3]]> : tensor<2x2xi64>}', "tensor<2x4xf32>"),
    ],
)  # fmt: skip
def test_collectives_agree_with_xlas_own_conversion(op, result):
    module = parse(one_op(op, result))
    assert run(to_hlo(module), 4) == run(module, 4)


ROW = '%row = "stablehlo.constant"() {value = dense<[1, 0]> : tensor<2xi32>} : () -> tensor<2xi32>\n'


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("%y = stablehlo.broadcast %x, sizes = [3] : (tensor<2x4xf32>) -> RESULT", np.broadcast_to(X, (3, 2, 4))),
        ("%y = stablehlo.broadcast_in_dim %x, dims = [2, 0] : (tensor<2x4xf32>) -> RESULT", np.stack([X.T] * 3, 1)),
        ('%y = stablehlo.einsum %x, %x, config = "ab,cb->ca" : (tensor<2x4xf32>, tensor<2x4xf32>) -> RESULT', X @ X.T),
        (ROW + '%y = "stablehlo.torch_index_select"(%x, %row) {dim = 1, batch_dims = 0} : (tensor<2x4xf32>, tensor<2xi32>) -> RESULT', X[:, [1, 0]]),
        (ROW + '%y = "stablehlo.torch_index_select"(%x, %row) {dim = 1, batch_dims = 1} : (tensor<2x4xf32>, tensor<2xi32>) -> RESULT', [1, 4]),
        (f'%y = "stablehlo.map"(%x, %x) {ADD} {{dimensions = array<i64: 0, 1>}} : (tensor<2x4xf32>, tensor<2x4xf32>) -> RESULT', 2 * X),
        (ROW + "%y = stablehlo.dynamic_reshape %x, %shape : (tensor<2x4xf32>, tensor<2xi32>) -> RESULT".replace("%y", "%shape = stablehlo.constant dense<[4, 2]> : tensor<2xi32>\n%y"), X.reshape(4, 2)),
        (ROW + "%zero = stablehlo.constant dense<0.0> : tensor<f32>\n%y = stablehlo.dynamic_pad %x, %zero, %row, %row, %row : (tensor<2x4xf32>, tensor<f32>, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>) -> RESULT", [[0] * 4, X[0], [0] * 4, X[1], [0] * 4]),
        ("%b = stablehlo.constant dense<[1.0, 2.0]> : tensor<2xf32>\n%y = chlo.broadcast_add %x, %b {broadcast_dimensions = array<i64: 0>} : (tensor<2x4xf32>, tensor<2xf32>) -> RESULT", np.add(X, [[1], [2]])),
        (f"%h = stablehlo.convert %x : (tensor<2x4xf32>) -> tensor<2x4xbf16>\n%zero = stablehlo.constant dense<0.0> : tensor<bf16>\n%y = \"stablehlo.reduce\"(%h, %zero) {ADD} {{dimensions = array<i64: 1>}} : (tensor<2x4xbf16>, tensor<bf16>) -> RESULT", [6, 22]),
        ("%c = stablehlo.complex %x, %x : tensor<2x4xcomplex<f32>>\n%y = stablehlo.convert %c : (tensor<2x4xcomplex<f32>>) -> RESULT", X),
        ("%t = stablehlo.tuple %x, %x : tuple<RESULT, RESULT>\n%y = stablehlo.get_tuple_element %t[1] : (tuple<RESULT, RESULT>) -> RESULT", X),
        ('%s = stablehlo.constant dense<2.0> : tensor<4xf32>\n%y = "stablehlo.batch_norm_inference"(%x, %s, %s, %s, %s) {epsilon = 2.0 : f32, feature_index = 1} : (RESULT, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) -> RESULT', X),
        ('%y, %i = stablehlo.custom_call @mhlo.topk(%x) {mhlo.attributes = {k = 1, largest = true}, mhlo.version = 1} : (tensor<2x4xf32>) -> (RESULT, tensor<2x1xi32>)', [[3], [7]]),
    ],
)  # fmt: skip
def test_ops_that_jax_does_not_emit(body, expected):
    result = f"tensor<{'x'.join(map(str, np.shape(expected)))}xf32>"
    assert run(to_hlo(parse(program(body.replace("RESULT", result), result)))) == [np.asarray(expected).tolist()]


def test_each_instruction_is_linked_to_its_op():
    body = """
      %0 = "chlo.square"(%x) : (tensor<2x4xf32>) -> tensor<2x4xf32> loc(fused["Square:", "loss/Square"("model.py":12:3)])
      %y = "mhlo.negate"(%0) : (tensor<2x4xf32>) -> tensor<2x4xf32>
    """
    module = parse(program(body, "tensor<2x4xf32>"), "step.mlir")
    before, exported = str(module), export_hlo(module)
    main = module.entry()
    instructions = exported.proto.hlo_module.computations[0].instructions
    assert [item.opcode for item in instructions] == ["parameter", "multiply", "negate"]
    assert [exported.op_ids[item.name] for item in instructions] == [op.id for op in (main, *main.body.ops[:2])]
    assert [
        (m.op_type, m.op_name, m.source_file, m.source_line) for m in (item.metadata for item in instructions[1:])
    ] == [
        ("Square", "loss/Square", "model.py", 12),
        ("stablehlo.negate", "stablehlo.negate", "step.mlir", 4),
    ]
    assert str(module) == before


def test_instructions_are_numbered_within_their_computation():
    body = f"""%zero = stablehlo.constant dense<0.0> : tensor<f32>
      %y = "stablehlo.reduce"(%x, %zero) {ADD} {{dimensions = array<i64: 0>}} : (tensor<2x4xf32>, tensor<f32>) -> tensor<4xf32>"""
    computations = to_hlo(parse(program(body, "tensor<4xf32>"))).hlo_module.computations
    ids = [[divmod(item.id, 2**32) for item in computation.instructions] for computation in computations]
    assert ids == [[(2, 0), (2, 1), (2, 2)], [(1, 0), (1, 1), (1, 2)]]


def test_the_entry_keeps_its_shardings_aliases_and_replication():
    text = hlo_text(to_hlo(parse("""
      func.func @main(%a: tensor<4xf32> {mhlo.sharding = "{devices=[2]0,1}", tf.aliasing_output = 1},
                      %b: tensor<4xf32> {mhlo.sharding = "\\08\\01\\1A\\01\\01\\22\\01\\01", mhlo.is_same_data_across_replicas = true, jax.buffer_donor = true})
          -> (tensor<4xf32> {mhlo.sharding = ""}, tensor<4xf32> {mhlo.sharding = "{devices=[2]<=[2]}"}) {
        %0 = "stablehlo.add"(%a, %b) {mhlo.frontend_attributes = {mine = "yes"}} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
        return %0, %0 : tensor<4xf32>, tensor<4xf32>
      }""")))  # fmt: skip
    for expected in (
        "input_output_alias={ {1}: (0, {}, may-alias) }",
        "buffer_donor={ (1, {}) }",
        "parameter(0), sharding={devices=[2]0,1}",
        "sharding={maximal device=1}",
        "parameter_replication={true}",
        'frontend_attributes={mine="yes"}',
        "sharding={{replicated}, {devices=[2]<=[2]}}",
    ):
        assert expected in text


def test_transfers():
    body = """
      %0 = stablehlo.create_token : !stablehlo.token
      %1 = "stablehlo.send"(%x, %0) {channel_handle = #stablehlo.channel_handle<handle = 5, type = 2>, is_host_transfer = true} : (tensor<2x4xf32>, !stablehlo.token) -> !stablehlo.token
      %y, %2 = "stablehlo.recv"(%1) {channel_handle = #stablehlo.channel_handle<handle = 6, type = 3>, is_host_transfer = true, mhlo.sharding = "{maximal device=0}"} : (!stablehlo.token) -> (tensor<3xi32>, !stablehlo.token)
      %3:2 = "stablehlo.infeed"(%2) {infeed_config = "in"} : (!stablehlo.token) -> (tensor<i1>, !stablehlo.token)
      %4 = "stablehlo.outfeed"(%3#0, %3#1) {outfeed_config = "out"} : (tensor<i1>, !stablehlo.token) -> !stablehlo.token
    """
    text = hlo_text(to_hlo(parse(program(body, "tensor<3xi32>"))))
    assert "(f32[2,4]{1,0}, u32[], token[]) send(" in text and "(s32[3]{0}, token[]) recv-done(" in text
    assert text.count("channel_id=5, is_host_transfer=true") == 2
    assert text.count("channel_id=6, is_host_transfer=true, sharding={{maximal device=0}") == 2
    assert "((pred[]), token[]) infeed(" in text and 'outfeed_shape=(pred[]), outfeed_config="out"' in text


def test_a_bounded_size_stays_dynamic():
    bounded = "tensor<2x?xf32, #stablehlo.bounds<?, 4>>"
    body = f"%n = stablehlo.constant dense<3> : tensor<i32>\n%y = stablehlo.set_dimension_size %x, %n, dim = 1 : (tensor<2x4xf32>, tensor<i32>) -> {bounded}"
    assert "f32[2,<=4]{1,0} set-dimension-size(" in hlo_text(to_hlo(parse(program(body, bounded))))


def test_a_long_chain_of_calls_needs_no_recursion():
    calls = [
        f"func.func @{'main' if n == 0 else f'f{n}'}() {{ call @f{n + 1}() : () -> ()\n return }}" for n in range(1500)
    ]
    assert len(to_hlo(parse("\n".join([*calls, "func.func @f1500() { return }"]))).hlo_module.computations) == 1501


SAME = "tensor<2x4xf32>"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (one_op('"tf.Relu"(%x)', SAME), r"f.mlir:2:6: error: 'tf.Relu' op cannot be lowered to HLO; legalize"),
        (one_op('"stablehlo.novel"(%x)', SAME), r"f.mlir:2:6: .* cannot be lowered to HLO"),
        (one_op('"stablehlo.transpose"(%x)', SAME), r"f.mlir:2:6: .*permutation"),
        (one_op('"stablehlo.abs"(%x)', "tensor<3xf32>"), r"f.mlir:2:6: .*stablehlo.abs"),
        (
            one_op('"stablehlo.abs"(%x) {mhlo.sharding = "{tiled}"}', SAME),
            r"f.mlir:2:6: .*sharding that XLA cannot read",
        ),
        (one_op('"stablehlo.abs"(%x)', SAME).replace("@main", "@other"), "needs a function @main"),
        (one_op('"stablehlo.abs"(%x)', SAME).replace("2x4", "?x4"), r"f.mlir:1:1: .*needs static shapes"),
        (
            "func.func @main(%s: tensor<!tf_type.string>) { return }",
            r"f.mlir:1:1: .*no type for tensor<!tf_type.string>",
        ),
        ("func.func @main() {\n cf.br ^next\n^next:\n cf.br ^next }", r"f.mlir:4:2: .*jumps back"),
        ("func.func @main() { call @main() : () -> ()\n return }", "no recursion: @main -> @main"),
        (
            "func.func private @f()\nfunc.func @main() { call @f() : () -> ()\n return }",
            r"f.mlir:1:1: .*@f has no body",
        ),
    ],
)
def test_errors_name_the_place(text, message):
    module = parse(text, "f.mlir")
    with pytest.raises(WorkbenchError, match=message):
        to_hlo(module)


def test_a_scan_is_one_instruction():
    body = """
      %zero = stablehlo.constant dense<0.0> : tensor<2xf32>
      %y, %last = "chlo.scan"(%x, %zero) <{dimension = 1, is_reverse = true, operandSegmentSizes = array<i32: 1, 1>, resultSegmentSizes = array<i32: 1, 1>}> ({
      ^bb0(%column: tensor<2xf32>, %total: tensor<2xf32>):
        %sum = stablehlo.add %column, %total : tensor<2xf32>
        stablehlo.return %sum, %sum : tensor<2xf32>, tensor<2xf32>
      }) : (tensor<2x4xf32>, tensor<2xf32>) -> (tensor<2x4xf32>, tensor<2xf32>)
    """
    proto = to_hlo(parse(program(body, SAME)))
    assert " scan(" in hlo_text(proto)
    assert run(proto) == [[[6, 6, 5, 3], [22, 18, 13, 7]]]


def test_an_asynchronous_collective():
    body = f"""
      %future = "stablehlo.async_start"(%x) ({{
      ^bb0(%a: {SAME}):
        %0 = "stablehlo.all_reduce"(%a) {ADD} {{{GROUPS}}} : ({SAME}) -> {SAME}
        stablehlo.return %0 : {SAME}
      }}) : ({SAME}) -> !stablehlo.future<{SAME}>
      %y = "stablehlo.async_done"(%future) : (!stablehlo.future<{SAME}>) -> {SAME}
    """
    assert run(to_hlo(parse(program(body, SAME))), 4) == [(2 * X + shift).tolist() for shift in (20, 40, 20, 40)]
