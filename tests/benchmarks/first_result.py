"""From a Keras train step to its first result and to a verdict, beside TensorFlow's first step with `jit_compile`."""

import sys

import numpy as np

import workbench as wb
from tests.benchmarks.measuring import Row
from tests.benchmarks.resident import Meter, in_new_process, report

_CLASSES = 10


def first_result():
    for name in _MODELS:
        peer, result, verdict = (in_new_process(__name__, name, goal) for goal in ("tensorflow", "result", "verdict"))
        yield Row(f"A train step of {name}, to its first result", result, peer, "s", 1.1)
        yield Row("The same, to the verdict of `check`", verdict, peer, "s", 2.5)


def _transformer(random):
    from keras import Input, Model, layers

    tokens = Input((32,), dtype="int32")
    stream = layers.Embedding(1000, 128)(tokens)
    for _ in range(6):
        stream = layers.LayerNormalization()(stream + layers.MultiHeadAttention(4, 32)(stream, stream))
        stream = layers.LayerNormalization()(stream + layers.Dense(128)(layers.Dense(512, "gelu")(stream)))
    logits = layers.Dense(_CLASSES)(layers.GlobalAveragePooling1D()(stream))
    return Model(tokens, logits), random.integers(1000, size=(4, 32), dtype=np.int32)


def _resnet(random):
    from keras.applications import ResNet50

    images = random.standard_normal((8, 64, 64, 3), np.float32)
    return ResNet50(weights=None, input_shape=images.shape[1:], classes=_CLASSES, classifier_activation=None), images


_MODELS = {"a 6-layer transformer": _transformer, "ResNet-50": _resnet}


def _measure(name, goal):
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    model, examples = _MODELS[name](random := np.random.default_rng(0))
    model.compile(keras.optimizers.AdamW(), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    batch = examples, random.integers(_CLASSES, size=len(examples), dtype=np.int32)
    model.optimizer.build(model.trainable_variables)

    meter = Meter()
    if goal == "tensorflow":
        assert np.isfinite(tf.function(model.train_step, jit_compile=True)(batch)["loss"])
    elif goal == "result":
        assert np.isfinite(wb.trace(wb.load(model.train_step, batch)).run().outputs[0])
    else:
        verdict = wb.trace(wb.load(model.train_step, batch)).check()
        assert verdict.ok, verdict
    report(meter.seconds())


if __name__ == "__main__":
    _measure(*sys.argv[1:])
