import pytest

from tests.passes.legalization.device import f32, legalized, runner
from workbench import WorkbenchError

ROWS = [[1, 2], [3, 4], [5, 6], [7, 8]]
PAIRS = "[[0, 2], [1, 3]]> : tensor<2x2xi32"


def program(op, operands, attributes="", groups=PAIRS):
    operands = operands.split(", ")
    types = ", ".join(
        {"%x": "tensor<2xf32>", "%groups": "tensor<2x2xi32>"}.get(name, "tensor<i32>") for name in operands
    )
    return f"""func.func @main(%x: tensor<2xf32>) -> tensor<*xf32> {{
      %groups = "tf.Const"() {{value = dense<{groups}>}} : () -> tensor<2x2xi32>
      %zero = "tf.Const"() {{value = dense<0> : tensor<i32>}} : () -> tensor<i32>
      %four = "tf.Const"() {{value = dense<4> : tensor<i32>}} : () -> tensor<i32>
      %id = "tf.XlaReplicaId"() : () -> tensor<i32>
      %size, %key = "tf.CollectiveAssignGroupV2"(%groups, %id, %zero) : (tensor<2x2xi32>, tensor<i32>, tensor<i32>) -> (tensor<i32>, tensor<i32>)
      %0 = "tf.{op}"({", ".join(operands)}) {{{attributes}}} : ({types}) -> tensor<*xf32>
      return %0 : tensor<*xf32>
    }}"""


GROUPED, EVERYONE = "%x, %size, %key, %zero", "%x, %four, %zero, %zero"


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "expected"),
    [
        ("CrossReplicaSum", "%x, %groups", "", [[6, 8], [10, 12]] * 2),
        ("XlaAllReduce", "%x, %groups", 'reduce_op = "Mean", mode = "CrossReplica"', [[3, 4], [5, 6]] * 2),
        ("XlaAllReduce", "%x, %groups", 'reduce_op = "Mul", mode = "CrossReplica"', [[5, 12], [21, 32]] * 2),
        ("XlaReduceScatter", "%x, %groups, %zero", 'reduce_op = "Max"', [[5], [7], [6], [8]]),
        ("CollectivePermute", "%x, %groups", "", [[0, 0], [0, 0], [1, 2], [3, 4]]),
        ("AllToAll", "%x, %groups", "split_dimension = 0, concat_dimension = 0, split_count = 2", [[1, 5], [3, 7], [2, 6], [4, 8]]),
        ("CollectiveReduceV2", EVERYONE, 'merge_op = "Add", final_op = "Div"', [[4, 5]] * 4),
        ("CollectiveReduceV2", GROUPED, 'merge_op = "Min", final_op = "Id"', [[1, 2], [3, 4]] * 2),
        ("CollectiveGatherV2", GROUPED, "", [[1, 2, 5, 6], [3, 4, 7, 8]] * 2),
        ("Cast", "%id", "", [0, 1, 2, 3]),
    ],
)  # fmt: skip
def test_replicas_exchange_values(op, operands, attributes, expected):
    step = runner(program(op, operands, attributes), replicas=4)
    assert [result for (result,) in step(*[[f32(row)] for row in ROWS])] == expected


@pytest.mark.parametrize("op", ["CrossReplicaSum", "CollectivePermute"])
@pytest.mark.parametrize("groups", ["[[0, 1], [0, 3]]", "[[0, 1], [2, 4]]"])
def test_groups_that_would_stop_xla_are_refused(op, groups):
    with pytest.raises(WorkbenchError, match=f"'tf.{op}' op .*4 replicas"):
        legalized(program(op, "%x, %groups", groups=f"{groups}> : tensor<2x2xi32"), replicas=4)


BY_ROWS = '"{devices=[2,1]0,1}"'
MANUAL = f"""func.func @main(%x: tensor<4x1xf32> {{mhlo.sharding = {BY_ROWS}}}) -> (tensor<*xf32> {{mhlo.sharding = ""}}) {{
  %axis = "tf.Const"() {{value = dense<0> : tensor<i32>}} : () -> tensor<i32>
  %split = "tf.XlaSharding"(%x) {{_XlaSharding = {BY_ROWS}}} : (tensor<4x1xf32>) -> tensor<*xf32>
  %shard = "tf.XlaSpmdFullToShardShape"(%split) {{manual_sharding = {BY_ROWS}, DIM}} : (tensor<*xf32>) -> tensor<*xf32>
  %sum = "tf.Sum"(%shard, %axis) {{keep_dims = true}} : (tensor<*xf32>, tensor<i32>) -> tensor<*xf32>
  %0 = "tf.XlaSpmdShardToFullShape"(%sum) {{manual_sharding = {BY_ROWS}, full_shape = #tf_type.shape<2x1>, DIM}} : (tensor<*xf32>) -> tensor<*xf32>
  return %0 : tensor<*xf32>
}}"""


@pytest.mark.parametrize("dimension", [-1, 0])
def test_each_core_works_on_its_own_shard(dimension):
    step = runner(MANUAL.replace("DIM", f"dim = {dimension}"), cores=2)
    assert step([f32([[1], [2]])], [f32([[3], [4]])]) == [[[[3], [7]]]] * 2


def test_a_sharding_must_fit_the_cores():
    with pytest.raises(WorkbenchError, match="cannot split a tensor<4x1xf32> among 4 cores"):
        legalized(MANUAL.replace("DIM", "dim = -1"), cores=4)
