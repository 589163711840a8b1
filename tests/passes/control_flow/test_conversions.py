"""Functional control flow to regions, and back."""

import pytest

from tests.helpers import assert_becomes, assert_unchanged, names, only, transformed
from workbench import parse

TO_REGIONS, TO_FUNCTIONAL = "tf-functional-control-flow-to-regions", "tf-region-control-flow-to-functional"
WITH_PASSTHROUGH = TO_REGIONS + "{allow-passthrough-args}"

FUNCTIONAL = """
func.func private @test(tensor<*xf32>) -> tensor<i32>
func.func private @step(tensor<*xf32>) -> tensor<*xf32>
func.func private @other(tensor<?xf32>) -> tensor<*xf32>
func.func @main(%n: tensor<i32>, %x: tensor<3xf32>) -> tensor<*xf32> {
  %0 = "tf.If"(%n, %x) {then_branch = @step, else_branch = @other, is_stateless = true, Tin = [f32], _note = "kept", device = "/CPU:0"} : (tensor<i32>, tensor<3xf32>) -> tensor<*xf32>
  %1 = "tf.While"(%0) {cond = @test, body = @step, is_stateless = false, parallel_iterations = 4, shape_invariant} : (tensor<*xf32>) -> tensor<*xf32>
  return %1 : tensor<*xf32>
}"""


def loop(condition_yields="", body='%next = "tf.AddV2"(%b, %one) : (tensor<i32>, tensor<i32>) -> tensor<i32>'):
    return f"""
    func.func @main(%start: tensor<i32>, %limit: tensor<i32>) -> tensor<i32> {{
      %one = "tf.Const"() {{value = dense<1> : tensor<i32>}} : () -> tensor<i32>
      %0 = "tf.WhileRegion"(%start) ({{
      ^bb0(%a: tensor<i32>):
        %go = "tf.Less"(%a, %limit) : (tensor<i32>, tensor<i32>) -> tensor<i1>
        "tf.Yield"(%go{condition_yields}) : (tensor<i1>{", tensor<i32>" if condition_yields else ""}) -> ()
      }}, {{
      ^bb0(%b: tensor<i32>):
        {body}
        "tf.Yield"(%next) : (tensor<i32>) -> ()
      }}) {{is_stateless = true}} : (tensor<i32>) -> tensor<i32> loc("count")
      return %0 : tensor<i32>
    }}"""


def test_regions_cast_their_inputs_and_their_predicates():
    main = transformed(FUNCTIONAL, TO_REGIONS).entry()
    to_bool, branch, repeat, _ = main.body.ops
    assert branch.operands == to_bool.results
    assert names(branch) == ["tf.Cast", "func.call", "tf.Yield"] * 2
    assert names(repeat.regions[0]) == ["func.call", "tf.ToBool", "tf.Yield"]
    assert (branch["_note"], branch["device"], "Tin" in branch) == ("kept", "/CPU:0", False)


def test_a_predicate_is_converted_where_its_branch_runs():
    to_bool = transformed(FUNCTIONAL, TO_REGIONS).entry().body.first
    assert dict(to_bool.attributes) == {"_note": "kept", "device": "/CPU:0"}


def test_a_condition_that_converts_its_predicate_and_passes_values_on_is_outlined():
    repeat = only(transformed(FUNCTIONAL, [WITH_PASSTHROUGH, TO_FUNCTIONAL]), "tf.While")
    assert repeat["cond"].name == "tf.WhileRegion_cond"


def test_a_round_trip_reuses_the_functions():
    module = transformed(FUNCTIONAL, [TO_REGIONS, TO_FUNCTIONAL])
    branch, repeat, _ = module.entry().body.ops
    assert list(module.body.symbols) == ["test", "step", "other", "main"]
    assert branch.operands == module.entry().arguments
    assert [branch["then_branch"].name, branch["else_branch"].name] == ["step", "other"]
    assert (repeat["cond"].name, repeat["parallel_iterations"], "shape_invariant" in repeat) == ("test", 4, True)


def test_a_loop_passes_captures_through_and_copies_constants():
    after = """
    func.func private @count_body(%b: tensor<i32>, %limit: tensor<i32>) -> (tensor<i32>, tensor<i32>) {
      %one = "tf.Const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
      %next = "tf.AddV2"(%b, %one) : (tensor<i32>, tensor<i32>) -> tensor<i32>
      return %next, %limit : tensor<i32>, tensor<i32>
    }
    func.func private @count_cond(%a: tensor<i32>, %limit: tensor<i32>) -> tensor<i1> {
      %go = "tf.Less"(%a, %limit) : (tensor<i32>, tensor<i32>) -> tensor<i1>
      return %go : tensor<i1>
    }
    func.func @main(%start: tensor<i32>, %limit: tensor<i32>) -> tensor<i32> {
      %one = "tf.Const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
      %0:2 = "tf.While"(%start, %limit) {cond = @count_cond, body = @count_body, is_stateless = true, parallel_iterations = 10, _xla_propagate_compile_time_consts = true} : (tensor<i32>, tensor<i32>) -> (tensor<i32>, tensor<i32>)
      return %0#0 : tensor<i32>
    }"""
    assert_becomes(loop(), TO_FUNCTIONAL, after)
    assert_becomes(loop(", %a"), TO_FUNCTIONAL, after)


def test_a_taken_name_gets_a_suffix():
    module = transformed(loop() + "\nfunc.func private @count_cond()", TO_FUNCTIONAL)
    assert next(module.walk("tf.While"))["cond"].name == "count_cond_0"


def test_calls_that_both_swap_their_arguments_are_outlined():
    pair = "(tensor<f32>, tensor<f32>)"
    text = f"""
    func.func private @test{pair} -> tensor<i1>
    func.func private @step{pair} -> {pair}
    func.func @main(%x: tensor<f32>) {{
      %0:2 = "tf.WhileRegion"(%x, %x) ({{
      ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        %go = func.call @test(%b, %a) : {pair} -> tensor<i1>
        "tf.Yield"(%go) : (tensor<i1>) -> ()
      }}, {{
      ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        %next:2 = func.call @step(%b, %a) : {pair} -> {pair}
        "tf.Yield"(%next#0, %next#1) : {pair} -> ()
      }}) {{is_stateless = true}} : {pair} -> {pair}
      return
    }}"""
    assert next(transformed(text, TO_FUNCTIONAL).walk("tf.While"))["body"].name == "tf.WhileRegion_body"


def test_every_branch_of_a_case_takes_all_captures():
    text = """
    func.func @main(%i: tensor<i32>, %x: tensor<f32>, %y: tensor<f32>) -> tensor<f32> {
      %0 = "tf.CaseRegion"(%i) ({ "tf.Yield"(%y) : (tensor<f32>) -> () }, { "tf.Yield"(%x) : (tensor<f32>) -> () }) {is_stateless = true} : (tensor<i32>) -> tensor<f32>
      return %0 : tensor<f32>
    }"""
    module = transformed(text, TO_FUNCTIONAL)
    case, (i, x, y) = next(module.walk("tf.Case")), module.entry().arguments
    assert case.operands == (i, y, x)
    assert [module.lookup(symbol.name).returned[0].index for symbol in case["branches"]] == [0, 1]


def test_a_generator_dataset_makes_the_round_trip():
    text = """
    func.func private @state(tensor<i64>) -> tensor<i64>
    func.func @main(%seed: tensor<i64>) {
      %0 = "tf.GeneratorDataset"(%seed) {init_func = @state, next_func = @state, finalize_func = @state, operandSegmentSizes = array<i32: 1, 0, 0>, output_shapes = [#tf_type.shape<>], output_types = [i64]} : (tensor<i64>) -> tensor<!tf_type.variant>
      return
    }"""
    assert_unchanged(text, TO_REGIONS)
    assert "tf.GeneratorDatasetRegion" in names(transformed(text, WITH_PASSTHROUGH))
    assert str(transformed(text, [WITH_PASSTHROUGH, TO_FUNCTIONAL])) == str(parse(text))


@pytest.mark.parametrize(("suffix", "stays"), [("", False), ("-in-device-cluster", True)])
def test_shape_invariants_outside_clusters(suffix, stays):
    module = transformed(FUNCTIONAL, [TO_REGIONS, f"tf-drop-while-shape-invariant{suffix}"])
    assert ("shape_invariant" in next(module.walk("tf.WhileRegion"))) is stays
