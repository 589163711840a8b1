from workbench.dialects.tf import held_type, is_resource
from workbench.dialects.tf.replication import PARTITIONED_INPUT, PARTITIONED_OUTPUT
from workbench.ir import Builder, Function, Op
from workbench.passes import FunctionPass, register_pass

_SUCCESSORS = {"tf.TPUPartitionedInput": PARTITIONED_INPUT, "tf.TPUPartitionedOutput": PARTITIONED_OUTPUT}


@register_pass("tf-tpu-partitioned-op-conversion")
class ConvertPartitionedOps(FunctionPass):
    """Replace partitioned inputs and outputs by their second versions, which can cut several dimensions.

    Before:
        func.func @main(%a: tensor<3x2xf32>, %b: tensor<3x2xf32>) -> tensor<3x4xf32> {
          %0 = "tf.TPUPartitionedInput"(%a, %b) {partition_dim = 1} : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x4xf32>
          return %0 : tensor<3x4xf32>
        }

    After:
        func.func @main(%a: tensor<3x2xf32>, %b: tensor<3x2xf32>) -> tensor<3x4xf32> {
          %0 = "tf.TPUPartitionedInputV2"(%a, %b) {is_packed = false, partition_dims = [1, 2]} : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x4xf32>
          return %0 : tensor<3x4xf32>
        }
    """

    def run(self, function: Function) -> None:
        for op in function.walk(*_SUCCESSORS):
            name = _SUCCESSORS[op.name]
            attributes = {**op.attributes.only(["_XlaSharding", "_XlaShardingV2"]), "partition_dims": _parts(op)}
            if name == PARTITIONED_INPUT:
                attributes["is_packed"] = False
            op.replace_with(Builder.before(op).op(name, op.operands, op.result_types, attributes))


def _parts(op: Op) -> list[int]:
    """Into how many parts each dimension is cut; empty for a value that every core has in full."""
    dimension = op.require("partition_dim", int) if "partition_dim" in op else 0
    if not op.operands:
        raise op.error("has nothing to partition")
    if dimension < 0:
        return []
    type_ = op.operands[0].type
    tensor = held_type(type_) if is_resource(type_) else type_
    if tensor is None or tensor.rank is None:
        raise op.error(f"needs to know the rank of what it partitions, but has a {type_}")
    if dimension >= tensor.rank:
        raise op.error(f"partitions dimension {dimension}, which {tensor} does not have")
    return [max(len(op.operands), len(op.results)) if index == dimension else 1 for index in range(tensor.rank)]
