"""Small Keras models of the usual kinds, as training steps or for inference, in three precisions."""

from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import layers, optimizers

BATCH, CLASSES, WORDS = 8, 5, 20


def perceptron(x):
    return layers.Dropout(0.2)(layers.Dense(16, "relu")(x))


def convolutions(x):
    x = layers.MaxPool2D()(layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(4, 3)(x))))
    return layers.GlobalAveragePooling2D()(x)


def residual(x):
    x = layers.Conv2D(4, 3, padding="same")(x)
    y = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(4, 3, padding="same")(x)))
    return layers.GlobalAveragePooling2D()(layers.ReLU()(x + layers.Conv2D(4, 3, padding="same")(y)))


def inverted_bottleneck(x):
    x = layers.ReLU(6)(layers.DepthwiseConv2D(3, strides=2)(layers.Conv2D(8, 1, activation="swish")(x)))
    gate = layers.Dense(8, "sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(x))
    return layers.Flatten()(layers.Conv2D(4, 1)(x * gate))


def encoder(x):
    x = layers.Embedding(WORDS, 8)(x)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
    return layers.GlobalAveragePooling1D()(x + layers.Dense(8)(layers.Dense(16, "gelu")(x)))


def u_net(x):
    x = layers.Conv2D(4, 3, padding="same", activation="elu")(x)
    y = layers.Conv2DTranspose(4, 2, strides=2, activation="tanh")(layers.AveragePooling2D(2)(x))
    return layers.GlobalMaxPool2D()(layers.Concatenate()([x, y]))


def bag_of_words(x):
    return layers.GlobalAveragePooling1D()(layers.Conv1D(6, 2, activation="tanh")(layers.Embedding(WORDS, 6)(x)))


class Latent(layers.Layer):
    """The sampling step of a variational autoencoder, with TensorFlow's stateful random ops."""

    def call(self, x):
        mean, log_variance = tf.split(tf.nn.dropout(x, 0.1, seed=1), 2, -1)
        return mean + tf.exp(log_variance / 2) * tf.random.normal(tf.shape(mean), seed=2)


class Model(NamedTuple):
    body: Callable
    shape: tuple
    optimizer: Callable | None = None
    """None for inference."""
    policy: str = "float32"
    has_stateful_chance: bool = False

    def build(self, seed):
        keras.utils.set_random_seed(seed)
        keras.mixed_precision.set_global_policy(self.policy)
        try:
            x = keras.Input(self.shape, dtype="int32" if self.shape == TEXT else "float32")
            model = keras.Model(x, layers.Dense(CLASSES, dtype="float32")(self.body(x)))
        finally:
            keras.mixed_precision.set_global_policy("float32")
        # A trained model has no weights that are all zeros or all ones, which would hide faults.
        random = np.random.default_rng(seed)
        for weight in model.trainable_weights:
            weight.assign_add(random.normal(0, 0.1, weight.shape))
        return model

    def function(self, model):
        if self.optimizer is None:
            return tf.function(lambda batch: keras.ops.softmax(model(batch[0])), autograph=False)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(self.optimizer(), loss, metrics=["accuracy"], auto_scale_loss=False)
        return tf.function(model.train_step, autograph=False)

    def batch(self, seed):
        random, shape = np.random.default_rng(seed), (BATCH, *self.shape)
        x = (
            random.integers(WORDS, size=shape, dtype="i4")
            if self.shape == TEXT
            else random.standard_normal(shape, "f4")
        )
        return x, random.integers(CLASSES, size=BATCH, dtype="i4")


TABLE, IMAGE, SERIES, TEXT = (12,), (8, 8, 3), (4, 3), (6,)
MODELS = {
    "perceptron": Model(perceptron, TABLE, optimizers.Adam),
    "perceptron_float16": Model(perceptron, TABLE, optimizers.RMSprop, "mixed_float16"),
    "batch_norm": Model(convolutions, IMAGE, optimizers.Adam),
    "batch_norm_bfloat16": Model(convolutions, IMAGE, lambda: optimizers.SGD(momentum=0.9), "mixed_bfloat16"),
    "bag_of_words": Model(bag_of_words, TEXT, optimizers.Adagrad),
    "variational": Model(lambda x: Latent()(layers.Dense(8)(x)), TABLE, optimizers.SGD, has_stateful_chance=True),
    "resnet": Model(residual, IMAGE),
    "mobilenet_bfloat16": Model(inverted_bottleneck, IMAGE, policy="mixed_bfloat16"),
    "transformer": Model(encoder, TEXT),
    "lstm": Model(lambda x: layers.LSTM(4)(x), SERIES),
    "gru": Model(lambda x: layers.GRU(4)(x), SERIES),
    "u_net_float16": Model(u_net, IMAGE, policy="mixed_float16"),
}
