"""The passes that only make a replicated program faster: each acts on this one, which still gives the same values."""

from itertools import pairwise

import numpy as np
import pytest

import workbench as wb
from tests.helpers import assert_unchanged, names, only, transformed
from tests.passes.tpu_modules import assignment, device, mark, metadata, row_of_chips, system
from workbench.ir import Dictionary
from workbench.passes.export.tf_tpu_colocate_splits import ColocateSplits
from workbench.runtime import Runner

TYPES = "!f = tensor<2xf32>\n!i = tensor<i32>\n!v = tensor<!tf_type.resource<tensor<2xf32>>>\n"


def branch(result, predicate, then, otherwise, operand, attributes=""):
    return f"""%{result} = "tf.IfRegion"(%{predicate}) ({{
      %0 = "tf.{then}"(%{operand}) : (!f) -> !f
      "tf.Yield"(%0) : (!f) -> ()
    }}, {{
      %0 = "tf.{otherwise}"(%{operand}) : (!f) -> !f
      "tf.Yield"(%0) : (!f) -> ()
    }}) {{is_stateless = true {attributes}}} : (tensor<i1>) -> !f\n"""


def cluster(body):
    return f"""{TYPES} func.func @main(%p: tensor<i1>, %x: !f) -> !f {{
      %r = "tf_device.cluster"() ({{
        {body}
        %sum = "tf.AddV2"(%between, %b) : (!f, !f) -> !f
        tf_device.return %sum : !f
      }}) : () -> !f
      return %r : !f
    }}"""


FIRST = branch("a", "p", "Square", "Neg", "x") + '%between = "tf.Neg"(%a) : (!f) -> !f\n'


@pytest.mark.parametrize(("taken", "expected"), [(True, [12, 72]), (False, [4, 6])])
def test_merged_branches_give_the_same_values(taken, expected):
    module = transformed(cluster(FIRST + branch("b", "p", "Square", "Abs", "a")), "tf-merge-control-flow")
    assert names(module).count("tf.IfRegion") == 1
    assert Runner(module).run([np.array(taken), np.float32([2, 3])]).outputs[0].tolist() == expected


@pytest.mark.parametrize(
    "second",
    [
        branch("b", "p", "Square", "Abs", "between"),
        branch("b", "p", "Square", "Abs", "a", ', _xla_outside_compilation = "host"'),
    ],
    ids=["an op must run between", "one is for the host"],
)
def test_branches_stay_apart(second):
    assert_unchanged(cluster(FIRST + second), "tf-merge-control-flow")


def training_loop(mirrored):
    """Three steps, in which each of two replicas adds the host's `%rate` to its own variable."""
    return f"""{TYPES} module attributes {system(2)} {{
      func.func @main(%rate: !v {{tf.device = "{device("CPU:0")}"}}, %a: !v, %b: !v) {{
        %zero = "tf.Const"() {{value = dense<0> : !i}} : () -> !i
        %n = "tf.WhileRegion"(%zero) ({{
        ^bb0(%i: !i):
          %three = "tf.Const"() {{value = dense<3> : !i}} : () -> !i
          %go = "tf.Less"(%i, %three) : (!i, !i) -> tensor<i1>
          "tf.Yield"(%go) : (tensor<i1>) -> ()
        }}, {{
        ^bb0(%i: !i):
          {metadata(replicas=2).replace("}", ', topology = "", device_assignment = [], step_marker_location = "", use_spmd_for_xla_partitioning = false}')}
          %own = {mirrored}
          %step = "tf.ReadVariableOp"(%rate) {mark()} : (!v) -> !f
          "tf.AssignAddVariableOp"(%own, %step) {mark()} : (!v, !f) -> ()
          %one = "tf.Const"() {{value = dense<1> : !i}} : () -> !i
          %next = "tf.AddV2"(%i, %one) : (!i, !i) -> !i
          "tf.Yield"(%next) : (!i) -> ()
        }}) {{is_stateless = false}} : (!i) -> !i
        return
      }}
    }}"""


SEPARATE = '"tf.TPUReplicatedInput"(%a, %b) {is_mirrored_variable = true} : (!v, !v) -> !v'


def test_broadcast_and_reformatted_variables_give_the_same_values():
    trace = wb.trace(wb.parse(training_loop(SEPARATE)))
    acted = {after.name for before, after in pairwise(trace) if str(before.module) != str(after.module)}
    assert {"tf-hoist-broadcast-read", "tf-xla-broadcast", "tf-tpu-variable-runtime-reformatting"} <= acted
    inputs = np.float32([1, 2]), np.float32([10, 20]), np.float32([10, 20])
    assert [value.tolist() for value in trace.run(*inputs).variables.values()] == [[1, 2], [13, 26], [13, 26]]
    assert trace.check(*inputs, every_stage=True).ok


def test_a_colocated_split_gives_the_same_values():
    text = ColocateSplits.example().before
    module = transformed(text, "tf-tpu-colocate-splits")
    assert "_class" in only(module, "tf.Split")
    assert Runner(module).run([np.int32(0), np.float32([2, 3])]).outputs[0].tolist() == [-3]


def replicated_step(batch, cores=1, annotation=""):
    """Each of two replicas scales its own rows by the shared `%w`."""
    placement = {"topology": row_of_chips(2 * cores), "device_assignment": assignment(range(2 * cores))}
    options = Dictionary({**placement, "step_marker_location": "", "use_spmd_for_xla_partitioning": cores > 1})
    return f"""{TYPES} !rows = tensor<{batch}x2xf32>
    module attributes {system(2 * cores)} {{
      func.func @main(%w: !f, %a: !rows, %b: !rows) -> (!rows, !rows) {{
        {metadata(replicas=2, cores=cores).replace("}", ", " + str(options)[1:])}
        %x = "tf.TPUReplicatedInput"(%a, %b) : (!rows, !rows) -> !rows
        %scale = {annotation or f'"tf.Identity"(%w) {mark()}'} : (!f) -> !f
        %y = "tf.Mul"(%x, %scale) {mark()} : (!rows, !f) -> !rows
        %r:2 = "tf.TPUReplicatedOutput"(%y) : (!rows) -> (!rows, !rows)
        return %r#0, %r#1 : !rows, !rows
      }}
    }}"""


TILED = f'"tf.XlaSharding"(%w) {{_XlaSharding = "{{devices=[2]0,1}}", {mark()[1:]}'


@pytest.mark.parametrize(
    ("text", "rows"), [(replicated_step("?"), 1), (replicated_step(3, 2, TILED), 3)], ids=["uneven", "sharded"]
)
def test_each_replica_gets_the_broadcast_value(text, rows):
    trace = wb.trace(wb.parse(text))
    assert "tf.XlaAllReduce" in names(trace["tf-xla-broadcast"].module)
    outputs = trace.run(np.float32([2, 3]), np.ones((3, 2), np.float32), np.ones((rows, 2), np.float32)).outputs
    assert [output.tolist() for output in outputs] == [[[2, 3]] * 3, [[2, 3]] * rows]
