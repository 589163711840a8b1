"""Three big programs: Keras train steps, replicated for a TPU, as TensorFlow imports them."""

import lzma
from pathlib import Path

import workbench as wb
from workbench.files import write_whole

CACHE = Path(__file__).parents[2] / ".benchmark_cache"
NAMES = ("resnet50_train", "transformer12_train", "transformer48_train")
_REPLICAS, _BATCH = 2, 8


def module_path(name, ready=None):
    """A text file of the module. `ready` is a folder with NAME.mlir or NAME.mlir.xz; without it, one is traced."""
    if ready and (ready / f"{name}.mlir").exists():
        return ready / f"{name}.mlir"
    path = CACHE / (f"{name}.unpacked.mlir" if ready else f"{name}.mlir")
    CACHE.mkdir(exist_ok=True)
    if ready:
        write_whole(path, lzma.decompress((ready / f"{name}.mlir.xz").read_bytes()))
    elif not path.exists():
        write_whole(path, str(_train_step(*_model_and_optimizer(name))))
    return path


def _model_and_optimizer(name):
    import keras

    keras.backend.clear_session()
    if name == "resnet50_train":
        resnet = keras.applications.ResNet50(weights=None, classifier_activation=None)
        return resnet, keras.optimizers.SGD(0.1, momentum=0.9)
    return _transformer(depth=int(name.removeprefix("transformer").removesuffix("_train"))), keras.optimizers.Adam()


def _transformer(depth, width=64, heads=4, length=32, vocabulary=1000):
    """Narrow, since what counts is the number of ops."""
    from keras import Input, Model, layers

    tokens = Input((length,), dtype="int32")
    stream = layers.Embedding(vocabulary, width)(tokens)
    for _ in range(depth):
        normed = layers.LayerNormalization()(stream)
        stream += layers.MultiHeadAttention(heads, width // heads)(normed, normed, use_causal_mask=True)
        widened = layers.Dense(4 * width, activation="gelu")(layers.LayerNormalization()(stream))
        stream += layers.Dense(width)(widened)
    return Model(tokens, layers.Dense(vocabulary)(layers.LayerNormalization()(stream)))


def _train_step(model, optimizer):
    import tensorflow as tf

    tpu, weights = tf.compat.v1.tpu, model.trainable_variables
    optimizer.build(weights)

    def replica(examples, labels):
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model(examples, training=True))
            loss = tf.reduce_mean(losses) / _REPLICAS
        gradients = map(tf.convert_to_tensor, tape.gradient(loss, weights))
        optimizer.apply([tpu.cross_replica_sum(gradient) for gradient in gradients], weights)
        return loss

    @tf.function(autograph=False)
    def train_step(batches):
        return tpu.replicate(replica, batches)

    examples = tf.TensorSpec([_BATCH, *model.input_shape[1:]], model.inputs[0].dtype)
    labels = tf.TensorSpec([_BATCH, *model.output_shape[1:-1]], tf.int32)
    return wb.load(train_step, [[examples, labels] for _ in range(_REPLICAS)])
