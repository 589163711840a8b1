from dataclasses import dataclass

from workbench.ir import Module, Op
from workbench.ops.interfaces import Embedding
from workbench.passes import ModulePass, register_pass


@register_pass("workbench-refuse-embeddings-and-datasets")
@dataclass(frozen=True)
class RefuseEmbeddingsAndDatasets(ModulePass):
    """Stop at an op that needs one of TensorFlow's passes for TPU embeddings or datasets, which we leave out.

    Before:
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          return %x : tensor<f32>
        }

    After:
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          return %x : tensor<f32>
        }
    """

    def run(self, module: Module) -> None:
        for op in module.walk():
            if missing := _missing_pass(op):
                raise op.error(f"needs TensorFlow's pass {missing}, which the workbench leaves out")


def _missing_pass(op: Op) -> str | None:
    if "_embedding_pipelining" in op:
        return "tf-embedding-pipelining, for TPU embeddings"
    if op.has(Embedding):
        return "tf-rewrite-tpu-embedding-ops, for TPU embeddings"
    if op.name == "tf.ReduceDataset" and "_xla_compile_device_type" in op:
        return "tf-decompose-reduce-dataset, for datasets"
    return None
