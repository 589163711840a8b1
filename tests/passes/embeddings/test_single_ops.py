import pytest

import workbench as wb
from tests.helpers import names, only, transformed
from workbench.dialects import tf

LAYER = """
!s = tensor<!tf_type.string>
!f = tensor<2xf32>
func.func @main(%mode: !s, %rate: tensor<f32>) {
  "tf.EnqueueTPUEmbeddingArbitraryTensorBatch"(%mode) {_tpu_embedding_layer = "a"} : (!s) -> ()
  %0 = "tf.RecvTPUEmbeddingActivations"() {_tpu_embedding_layer = "a", config = ""} : () -> !f
  "tf.SendTPUEmbeddingGradients"(%0, %rate) {_tpu_embedding_layer = "LAYER", config = "", operandSegmentSizes = array<i32: 1, 1>} : (!f, tensor<f32>) -> ()
  return
}
"""
MINIBATCHES = """
!s = tensor<!tf_type.string>
!k = tensor<3x!tf_type.string>
!i = tensor<1xi64>
func.func @main(%x: !i) -> !i {
  %0 = "tf_device.launch"() ({
    %none = "tf.Const"() {value = dense<""> : !k} : () -> !k
    %cut = "tf.CutIds"(%none) {mini_batch_in_csr = ""} : (!k) -> !i
    tf_device.return %cut : !i
  }) {device = "CPU:0"} : () -> !i
  %1 = "tf.Neg"(%0) : (!i) -> !i
  "tf_device.launch"() ({
    %status, %key = "tf._TPUCompileMlir"(%x) {metadata = "", mlir_module = ""} : (!i) -> (!s, !k)
    tf_device.return
  }) {device = "CPU:0"} : () -> ()
  return %1 : !i
}
"""


@pytest.mark.parametrize(("sender", "mode"), [("a", b"train"), ("b", b"inference")])
def test_only_a_layers_own_gradients_make_it_train(sender, mode):
    module = transformed(LAYER.replace("LAYER", sender), "tf-tpu-update-embedding-enqueue-op-inputs")
    assert tf.constant_value(only(module, "tf.EnqueueTPUEmbeddingArbitraryTensorBatch").operands[-1]).item() == mode


def test_activations_and_gradients_share_their_deduplication_data():
    module = transformed(LAYER, "tf-rewrite-tpu-embedding-ops")
    data, send = (
        only(module, "tf.XlaRecvTPUEmbeddingDeduplicationData"),
        only(module, "tf.XlaSendTPUEmbeddingGradients"),
    )
    assert set(data.users) == {send, only(module, "tf.XlaRecvTPUEmbeddingActivations")}
    assert send["operandSegmentSizes"] == (1, 1, 1)


def test_minibatches_and_their_users_wait_for_the_key():
    module = transformed(MINIBATCHES, "tf-embedding-program-key")
    order = [name for name in names(module) if name.startswith("tf.")]
    assert order == ["tf.Const", "tf._TPUCompileMlir", "tf.CutIds", "tf.Neg"]
    assert only(module, "tf.CutIds").operands == only(module, "tf._TPUCompileMlir").parent.results


def test_a_program_cannot_depend_on_its_own_key():
    with pytest.raises(wb.WorkbenchError, match="cannot be compiled before"):
        transformed(MINIBATCHES.replace('Mlir"(%x)', 'Mlir"(%1)'), "tf-embedding-program-key")
