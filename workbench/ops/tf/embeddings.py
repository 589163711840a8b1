"""TPU embedding ops, which work on tables that only a real TPU has."""

import re

from workbench.dialects.tf import op_names
from workbench.ops.definition import define
from workbench.ops.interfaces import (
    Embedding,
    EnqueuesTensors,
    MustExecute,
    NeedsEmbeddingCores,
    NeedsReplicaId,
    Stateful,
    StaysOnDevice,
)


def _matching(pattern: str) -> list[str]:
    return list(filter(re.compile(rf"tf\.{pattern}").fullmatch, op_names()))


_READS_TABLES = (Stateful("embedding", only_reads=True), MustExecute())
_ENQUEUES = (Embedding(), Stateful("embedding", instance=["device_ordinal"]))

define(*_matching(r"((Load|Retrieve|XlaRecv|XlaSend)TPUEmbedding\w+)"), traits=[NeedsEmbeddingCores(), *_READS_TABLES])
define(*_matching(r"XlaSparse(Core|DenseMatmul)\w*"), traits=[NeedsEmbeddingCores(), StaysOnDevice()])
define(
    "tf.RecvTPUEmbeddingActivations",
    "tf.SendTPUEmbeddingGradients",
    traits=[Embedding(), StaysOnDevice(), *_READS_TABLES],
)
define(*_matching(r"EnqueueTPUEmbedding\w+TensorBatch"), traits=[*_ENQUEUES, EnqueuesTensors(), NeedsReplicaId()])
define(*_matching(r"EnqueueTPUEmbedding(Integer|Sparse|)Batch"), traits=_ENQUEUES)
define(*_matching(r"DynamicEnqueueTPUEmbedding\w+"), traits=[Embedding(), Stateful("embedding")])
