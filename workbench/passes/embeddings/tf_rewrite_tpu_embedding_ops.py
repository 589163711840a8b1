from workbench.dialects import tf
from workbench.ir import I32, Block, Builder, DenseArray, Function, Op, TensorType
from workbench.passes import FunctionPass, register_pass

_RECEIVE, _SEND = "tf.RecvTPUEmbeddingActivations", "tf.SendTPUEmbeddingGradients"
_SEGMENTS = "operandSegmentSizes"


@register_pass("tf-rewrite-tpu-embedding-ops")
class RewriteTPUEmbeddingOps(FunctionPass):
    """Replace the ops that receive activations and send gradients by their XLA forms.

    Those take the data that says which ids of a batch were duplicates. A block receives it once, for both.

    Before:
        func.func @main() -> tensor<8x4xf32> {
          %0 = "tf.RecvTPUEmbeddingActivations"() {config = "tables"} : () -> tensor<8x4xf32>
          return %0 : tensor<8x4xf32>
        }

    After:
        func.func @main() -> tensor<8x4xf32> {
          %data = "tf.XlaRecvTPUEmbeddingDeduplicationData"() {config = "tables"} : () -> tensor<!tf_type.variant>
          %0 = "tf.XlaRecvTPUEmbeddingActivations"(%data) {config = "tables"} : (tensor<!tf_type.variant>) -> tensor<8x4xf32>
          return %0 : tensor<8x4xf32>
        }
    """

    def run(self, function: Function) -> None:
        blocks: dict[Block, dict[str, Op]] = {}
        for op in function.walk(_RECEIVE, _SEND):
            if blocks.setdefault(op.block, {}).setdefault(op.name, op) is not op:
                raise op.error("should be unique within a function or region")
        for block, ops in blocks.items():
            _rewrite(block, ops)


def _rewrite(block: Block, ops: dict[str, Op]) -> None:
    first = ops.get(_RECEIVE) or ops[_SEND]
    config = {"config": first.require("config", str)}
    scalar = TensorType((), tf.VARIANT)
    data = Builder.at_start(block, first).value("tf.XlaRecvTPUEmbeddingDeduplicationData", [], scalar, config)
    for name, op in ops.items():
        attributes = dict(op.attributes)
        if name == _SEND:
            attributes[_SEGMENTS] = DenseArray([*map(len, tf.operand_groups(op).values()), 1], I32)
        xla_name = name.replace("tf.", "tf.Xla")
        new = Builder.before(op).op(xla_name, [*op.operands, data], op.result_types, attributes)
        op.record_replacement(new)
        op.replace_with(new, "XLA's form of it takes the deduplication data")
