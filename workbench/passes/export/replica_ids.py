"""The ops that have to know which replica they belong to once `tf_device.replicate` is gone."""

REPLICA_ID = "_xla_replica_id"

NEED_REPLICA_ID = (
    "tf.EnqueueTPUEmbeddingArbitraryTensorBatch",
    "tf.EnqueueTPUEmbeddingRaggedTensorBatch",
    "tf.EnqueueTPUEmbeddingSparseTensorBatch",
)
