"""Small programs for the tests of traces and of what is built on them."""

import numpy as np

import workbench as wb

# Two replicas, a branch, a variable that the host reads after the step writes it, and an op that XLA cannot compile.
STEP = """
!v = tensor<4xf32>
!handle = tensor<!tf_type.resource<tensor<4xf32>>>
func.func @main(%a: !v, %b: !v, %w: !handle, %flag: tensor<i1>) -> (!v, !v, !v) {
  "tf.TPUReplicateMetadata"() {_tpu_replicate = "step", num_replicas = 2 : i64, allow_soft_placement = true,
      num_cores_per_replica = 1 : i64, topology = "", device_assignment = [], padding_map = [],
      step_marker_location = "STEP_MARK_AT_ENTRY", use_spmd_for_xla_partitioning = false} : () -> ()
  %x = "tf.TPUReplicatedInput"(%a, %b) : (!v, !v) -> !v
  %weights = "tf.ReadVariableOp"(%w) {_tpu_replicate = "step"} : (!handle) -> !v
  %error = "tf.Sub"(%x, %weights) {_tpu_replicate = "step"} : (!v, !v) -> !v loc("error"("model.py":7:1))
  %bent = "tf.If"(%flag, %error) {_tpu_replicate = "step", then_branch = @then, else_branch = @else, is_stateless = true}
      : (tensor<i1>, !v) -> !v
  %groups = "tf.Const"() {_tpu_replicate = "step", value = dense<[[0, 1]]> : tensor<1x2xi32>} : () -> tensor<1x2xi32>
  %total = "tf.CrossReplicaSum"(%bent, %groups) {_tpu_replicate = "step"} : (!v, tensor<1x2xi32>) -> !v
  "tf.AssignAddVariableOp"(%w, %total) {_tpu_replicate = "step"} : (!handle, !v) -> ()
  %text = "tf.AsString"(%bent) {_tpu_replicate = "step", precision = 6 : i64} : (!v) -> tensor<4x!tf_type.string>
  %read = "tf.StringToNumber"(%text) {_tpu_replicate = "step"} : (tensor<4x!tf_type.string>) -> !v
  %out:2 = "tf.TPUReplicatedOutput"(%read) : (!v) -> (!v, !v)
  %after = "tf.ReadVariableOp"(%w) : (!handle) -> !v
  return %out#0, %out#1, %after : !v, !v, !v
}
func.func private @then(%x: !v) -> !v {
  %0 = "tf.Tanh"(%x) : (!v) -> !v
  return %0 : !v
}
func.func private @else(%x: !v) -> !v {
  %0 = "tf.Exp"(%x) : (!v) -> !v
  return %0 : !v
}
"""
A, B, W = np.float32([[0.123, 1.234, -2.345, 0.5], [1.1, -0.7, 0.31, 2.9], [0.25, 0.5, 0.75, 1.0]])
INPUTS = [A, B, W, np.True_]
EXPECTED = [np.tanh(A - W), np.tanh(B - W), W + np.tanh(A - W) + np.tanh(B - W)]


def step_trace():
    return wb.trace(wb.parse(STEP, "step.mlir"), inputs=INPUTS)


def chain(length, odd_one="tf.Sub"):
    """A function of `length` bounded ops that all matter to its result, with one `odd_one` in the middle."""
    lines = ["!v = tensor<4xf32>", "func.func @main(%0: !v, %y: !v) -> !v {"]
    for n in range(length):
        if n == length // 2:
            call = f'"{odd_one}"(%{n}, %y) : (!v, !v)'
        else:
            call = [f'"tf.Neg"(%{n}) : (!v)', f'"tf.AddV2"(%{n}, %y) : (!v, !v)'][n % 2]
        lines.append(f"  %{n + 1} = {call} -> !v")
    return "\n".join([*lines, f"  return %{length} : !v", "}"])


def wide_program(layers=30):
    """A cluster with a variable for each layer, so that its lines are long and most inputs come from outside it."""
    mark, type_ = '{_tpu_replicate = "c"}', "(!v, !v) -> !v"
    handles = "".join(f", %w{n}: tensor<!tf_type.resource<!v>>" for n in range(layers))
    body = "".join(
        f'%r{n} = "tf.ReadVariableOp"(%w{n}) {mark} : (tensor<!tf_type.resource<!v>>) -> !v\n'
        f'%x{n + 1} = "tf.Mul"(%x{n}, %r{n}) {mark} : {type_} loc("layer_{n}/scale")\n'
        f'"tf.AssignVariableOp"(%w{n}, %x{n + 1}) {mark} : (tensor<!tf_type.resource<!v>>, !v) -> ()\n'
        for n in range(layers)
    )
    return f"""!v = tensor<4xf32>
    func.func @main(%x0: !v{handles}) -> !v {{
      "tf.TPUReplicateMetadata"() {{_tpu_replicate = "c", num_replicas = 1 : i64, num_cores_per_replica = 1 : i64,
          topology = "", device_assignment = [], padding_map = [], step_marker_location = "STEP_MARK_AT_ENTRY",
          use_spmd_for_xla_partitioning = false}} : () -> ()
      {body} return %x{layers} : !v
    }}"""
