from collections.abc import Iterable

from workbench.dialects import tf
from workbench.dialects.tf.placement import OUTSIDE_COMPILATION
from workbench.ir import Builder, Function, Op
from workbench.ops.interfaces import EnqueuesTensors
from workbench.passes import FunctionPass, register_pass

_LAYER = "_tpu_embedding_layer"
_RECEIVE, _SEND = "tf.RecvTPUEmbeddingActivations", "tf.SendTPUEmbeddingGradients"


@register_pass("tf-tpu-update-embedding-enqueue-op-inputs")
class UpdateEmbeddingEnqueueInputs(FunctionPass):
    """Set the mode of each embedding layer's enqueue op: `train` if the layer sends gradients, and else `inference`.

    Before:
        func.func @main(%mode: tensor<!tf_type.string>) -> tensor<8x4xf32> {
          "tf.EnqueueTPUEmbeddingArbitraryTensorBatch"(%mode) {_tpu_embedding_layer = "words"} : (tensor<!tf_type.string>) -> ()
          %0 = "tf.RecvTPUEmbeddingActivations"() {_tpu_embedding_layer = "words", config = ""} : () -> tensor<8x4xf32>
          return %0 : tensor<8x4xf32>
        }

    After:
        func.func @main(%mode: tensor<!tf_type.string>) -> tensor<8x4xf32> {
          %known = "tf.Const"() {value = dense<"inference"> : tensor<!tf_type.string>} : () -> tensor<!tf_type.string>
          "tf.EnqueueTPUEmbeddingArbitraryTensorBatch"(%known) {_tpu_embedding_layer = "words"} : (tensor<!tf_type.string>) -> ()
          %0 = "tf.RecvTPUEmbeddingActivations"() {_tpu_embedding_layer = "words", config = ""} : () -> tensor<8x4xf32>
          return %0 : tensor<8x4xf32>
        }
    """

    def run(self, function: Function) -> None:
        ops = [op for op in function.walk(*EnqueuesTensors.names(), _RECEIVE, _SEND) if _LAYER in op]
        enqueues = _by_layer(op for op in ops if op.has(EnqueuesTensors))
        receives, sends = (_by_layer(op for op in ops if op.name == name) for name in (_RECEIVE, _SEND))
        if len(enqueues) != len(receives):
            raise function.error(f"expects the number of embedding enqueue ops to match the number of '{_RECEIVE}' ops")
        for layer, op in enqueues.items():
            if layer not in receives:
                raise op.error(f"must have a corresponding '{_RECEIVE}' op, with {_LAYER} = \"{layer}\"")
            mode = tf.constant(Builder.before(op), b"train" if layer in sends else b"inference")
            assert mode.op is not None
            mode.op.update(op.attributes.only([OUTSIDE_COMPILATION]))
            op.operands = [*op.operands[:-1], mode]


def _by_layer(ops: Iterable[Op]) -> dict[str, Op]:
    layers: dict[str, Op] = {}
    for op in ops:
        if layers.setdefault(layer := op.require(_LAYER, str), op) is not op:
            raise op.error(f"found duplicate TPU embedding ops for the layer '{layer}'")
    return layers
