"""A big constant is held once, by reference, and prints as any other does."""

import tracemalloc

import numpy as np
import pytest

import workbench as wb
from tests.benchmarks.big_constant import module_text
from tests.helpers import only
from workbench.ir import Dense, Dictionary, WorkbenchError, frozen
from workbench.ir.embedding import big_constants, embed
from workbench.ir.strings import quote, unescape
from workbench.ops.handles import Variable
from workbench.ops.numerics import flushed
from workbench.runtime import Runner
from workbench.xla import choose_devices
from workbench.xla.executable import Executable
from workbench.xla.hoisting import hoist_big_constants

W = np.random.default_rng(0).standard_normal((256, 256), np.float32) / 16
X = np.ones((4, 256), np.float32)
T = "tensor<256x256xf32>"


def everything_printed(text):
    trace = wb.trace(wb.parse(text), inputs=[X])
    export = trace.programs[0].hlo
    stages = [stage for stage in (*trace.stages, *trace.programs[0].stages) if not stage.is_idle]
    texts = [stage.text(locations=True) for stage in stages]
    return [*texts, export.text(generic=True), export.proto.SerializeToString(deterministic=True)]


def test_every_stage_prints_as_if_the_constant_were_small(monkeypatch):
    text = module_text(W, in_cluster=True)
    assert any(big_constants(wb.parse(text)))
    by_reference = everything_printed(text)
    monkeypatch.setattr(frozen, "BIG_BYTES", 2**30)
    assert not any(big_constants(wb.parse(text)))
    assert [ours == plain for ours, plain in zip(by_reference, everything_printed(text), strict=True)].count(False) == 0


def test_a_string_is_not_taken_for_a_digest():
    constants = Dense(W), Dense("sha256:" + "a" * 64), Dense("\0" + Dense(W).digest)
    lines = [f'%{n} = "tf.Const"() {{value = {own}}} : () -> {own.type}' for n, own in enumerate(constants)]
    module = wb.parse("\n".join(["func.func @main() {", *lines, "return }"]))
    assert tuple(op["value"] for op in wb.parse(embed(module)).walk("tf.Const")) == constants


def test_the_last_stage_reads_back_and_runs():
    last = wb.trace(wb.parse(module_text(W, in_cluster=True))).last
    text, embedded = str(last), only(last.module, "tf._TPUCompileMlir")["mlir_module"]
    assert only(wb.parse(embedded), "tf.Const")["value"] == Dense(W)
    assert str(wb.parse(text)) == text
    np.testing.assert_allclose(Runner(wb.parse(text)).run([X]).outputs[0], np.tanh(X @ W), atol=1e-5)


@pytest.mark.parametrize("in_cluster", [True, False])
def test_running_and_checking_never_spell_the_constant(in_cluster, monkeypatch):
    trace = wb.trace(wb.parse(module_text(W, in_cluster=in_cluster)), inputs=[X])
    assert trace.last
    monkeypatch.delattr(Dense, "hex_pieces")
    monkeypatch.delattr("workbench.xla.hlo.literals.fill_literal")
    monkeypatch.delattr("workbench.xla.export.modules.fill_literal")
    np.testing.assert_allclose(trace.run().outputs[0], np.tanh(X @ W), atol=1e-5)
    report = trace.check(every_stage=True)
    assert report.ok
    assert trace["export-hlo"].name in [stage.name for stage in report.agreeing]
    first, last = (next(big_constants(stage.module))[2] for stage in (trace.first, trace.programs[0].lowered))
    assert np.shares_memory(first.array, last.array)


def test_check_sees_a_changed_element():
    def damage(module):
        changed = W.copy()
        changed[-1, -1] += 1
        only(module, "tf.Const")["value"] = Dense(changed)

    trace = wb.trace(wb.parse(module_text(W, in_cluster=True)), inputs=[X])
    assert not trace.edit("first", damage).check().ok


def test_parsing_holds_no_copy_of_the_digits():
    values = np.arange(2**20, dtype=np.float32).reshape(1024, 1024)
    text = module_text(values, in_cluster=False)
    tracemalloc.start()
    module = wb.parse(text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * values.nbytes
    np.testing.assert_array_equal(only(module, "tf.Const")["value"].array, values)


def test_constants_are_equal_if_their_bytes_and_types_are():
    other = W.copy()
    assert Dictionary({"value": [Dense(W)]}) is Dictionary({"value": [Dense(other)]})
    assert Dense(W.T) == Dense(np.ascontiguousarray(W.T)) != Dense(W) != Dense(W.reshape(-1))
    constant = Dense(other)
    other[-1, -1] = 7
    assert constant == Dense(W) != Dense(other)
    assert Dictionary({"value": [constant]}).text == f'{{value = [dense<"0x{W.tobytes().hex().upper()}"> : {T}]}}'


def test_a_late_character_that_is_no_digit_is_an_error():
    text = module_text(np.random.default_rng(0).random((512, 512), np.float32), in_cluster=False)
    end = text.index('">')
    with pytest.raises(WorkbenchError, match=r"-:3:\d+: .*no hex digit"):
        wb.parse(text[: end - 1] + "x" + text[end:])


def test_constants_in_main_and_its_loops_become_arguments_and_one_in_a_callee_stays():
    constant = '"stablehlo.constant"() {{value = {}}} : () -> ' + T
    module = wb.parse(f"""
        func.func @main(%count: tensor<i32>) -> {T} {{
          %first = {constant.format(Dense(W))}
          %0:2 = stablehlo.while(%left = %count, %sum = %first) : tensor<i32>, {T} cond {{
            %zero = stablehlo.constant dense<0> : tensor<i32>
            %more = stablehlo.compare GT, %left, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
            stablehlo.return %more : tensor<i1>
          }} do {{
            %one = stablehlo.constant dense<1> : tensor<i32>
            %fewer = stablehlo.subtract %left, %one : tensor<i32>
            %step = {constant.format(Dense(2 * W))}
            %next = stablehlo.add %sum, %step : {T}
            stablehlo.return %fewer, %next : tensor<i32>, {T}
          }}
          %last = func.call @last() : () -> {T}
          %1 = stablehlo.add %0#1, %last : {T}
          return %1 : {T}
        }}
        func.func private @last() -> {T} {{
          %0 = {constant.format(Dense(4 * W))}
          return %0 : {T}
        }}""")
    hoisted, constants = hoist_big_constants(module)
    assert constants == [Dense(W), Dense(2 * W)]
    assert [value for _, _, value in big_constants(hoisted)] == [Dense(4 * W)]
    executable = Executable(module, choose_devices(1, "cpu"))
    np.testing.assert_allclose(executable.run([[np.int32(2)]])[0][0], 9 * W, rtol=1e-6)
    assert executable._constants[0][0].unsafe_buffer_pointer() == constants[0].array.ctypes.data


def test_a_variable_copies_a_big_array_once_and_then_shares_it():
    mine = W.copy()
    held = Variable(mine).value
    mine[0, 0] = 7
    assert held[0, 0] == W[0, 0]
    assert Variable(held).value is held
    assert not np.shares_memory(Variable(held[:1]).value, held)
    with pytest.raises(ValueError, match="WRITEABLE"):
        held.flags.writeable = True


def test_a_big_array_is_copied_for_flushing_only_if_it_has_a_denormal():
    assert flushed(W) is W
    tiny = np.vstack([W, W])
    tiny[-1, -1] = 1e-40
    assert flushed(tiny.T)[-1, -1] == 0 != tiny[-1, -1]


@pytest.mark.parametrize("kinds", ['\\"\n', "".join(map(chr, range(300))), "\udc80é\\5C"])
def test_long_strings_are_quoted_as_short_ones(kinds):
    spelled = "".join(quote(character)[1:-1] for character in kinds)
    assert quote(kinds * 100) == f'"{spelled * 100}"'
    assert unescape(spelled) == kinds


def test_each_core_takes_a_constant_whole_although_the_program_splits_it():
    module = wb.parse(f"""
        module attributes {{mhlo.num_partitions = 2 : i32}} {{
          func.func @main(%x: {T}) -> {T} {{
            %0 = "stablehlo.constant"() {{value = {Dense(W)}}} : () -> {T}
            %1 = stablehlo.custom_call @Sharding(%0) {{mhlo.sharding = "{{devices=[1,2]0,1}}"}} : ({T}) -> {T}
            %2 = stablehlo.add %x, %1 : {T}
            return %2 : {T}
          }}
        }}""")
    executable = Executable(module, choose_devices(2, "cpu"), cores=2)
    assert list(map(len, executable._constants)) == [1, 1]
    np.testing.assert_array_equal(executable.run([[W], [W]])[1][0], 2 * W)


def test_a_cluster_does_not_read_weights_only_to_hand_them_past_a_host_op():
    row, handle = "tensor<4x256xf32>", f"tensor<!tf_type.resource<{T}>>"
    module = wb.parse(f"""
        func.func @main(%x: {row}, %early: {handle}, %late: {handle}) -> {row} {{
          %0 = "tf.ReadVariableOp"(%early) : ({handle}) -> {T}
          %1 = "tf.ReadVariableOp"(%late) : ({handle}) -> {T}
          %2 = "tf.MatMul"(%x, %0) : ({row}, {T}) -> {row}
          %3 = "tf.Print"(%2) {{first_n = 0, message = "", summarize = 0}} : ({row}) -> {row}
          %4 = "tf.MatMul"(%3, %1) : ({row}, {T}) -> {row}
          return %4 : {row}
        }}""")
    trace = wb.trace(module, "workbench-place-by-policy")
    assert [list(map(str, op.result_types)) for op in trace.last.ops("tf_device.cluster")] == [[row], [row]]
    assert [op.parent.name for op in trace.last.module.walk("tf.ReadVariableOp")].count("tf_device.cluster") == 1
