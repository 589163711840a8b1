"""Seeded Python functions for `tf.function`, without TPU annotations. Each statement maps a float vector to another."""

import random

import numpy as np
import tensorflow as tf

SIZE = 4
DEEPEST = 2


class Function:
    """`call(x, count)` gives a vector. Choices depend on the integer `count` alone, so rounding flips no branch."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.total = tf.Variable(np.ones(SIZE, np.float32))
        self.calls = tf.Variable(0)
        self.log = tf.Variable(np.ones(1, np.float32), shape=[None])
        self.kinds = []
        self.body = self.block(0, is_differentiated=False, length=3)

    def call(self, x, count):
        return self.body(x, count)

    def block(self, depth, is_differentiated, length=None):
        kinds = [self.arithmetic, self.outer_product, self.masked, self.prefix, self.tiled, self.read]
        if not is_differentiated:
            kinds += [self.assign, self.resize, self.text]
        if depth < DEEPEST:
            kinds += [self.cond, self.case, self.guarded, self.loop, self.stacked, self.mapped, self.nested] * 2
            if not is_differentiated:
                kinds += [self.gradient] * 6 + [self.counting_loop, self.growing_loop]
        steps = []
        for kind in self.random.choices(kinds, k=length or self.random.randint(1, 2)):
            self.kinds.append("  " * depth + kind.__name__)
            steps.append(kind(lambda grad=is_differentiated: self.block(depth + 1, grad)))

        def run(x, count):
            for step in steps:
                x = tf.reshape(step(x, count), [SIZE])
            return x

        return run

    def arithmetic(self, _):
        return lambda x, count: tf.sin(x * x) + x / 2

    def outer_product(self, _):
        return lambda x, count: tf.reduce_mean(tf.sin(x[:, None] @ x[None, :3]), axis=1)

    def masked(self, _):
        return lambda x, count: x + tf.reduce_sum(tf.sin(tf.boolean_mask(x, tf.range(SIZE) < count)))

    def prefix(self, _):
        return lambda x, count: x + tf.reduce_sum(tf.cos(x[:count]))

    def tiled(self, _):
        return lambda x, count: x + tf.reduce_sum(tf.sin(tf.tile(x, [count]))) / 4

    def read(self, _):
        return lambda x, count: x * tf.cos(self.total)

    def assign(self, _):
        return lambda x, count: tf.sin(self.total.assign_add(x))

    def resize(self, _):
        size = self.random.randint(1, 3)
        return lambda x, count: x + tf.reduce_sum(self.log) / 4 + tf.reduce_mean(self.log.assign(x[:size]))

    def text(self, _):
        return lambda x, count: x + tf.cast(tf.strings.length(tf.as_string(count * 7)), tf.float32)

    def cond(self, block):
        yes, no, limit = block(), block(), self.random.randint(0, 2)
        return lambda x, count: tf.cond(count > limit, lambda: yes(x, count), lambda: no(x, count))

    def case(self, block):
        blocks = [block(), block(), self.arithmetic(block)]
        return lambda x, count: tf.switch_case(count, [lambda run=run: run(x, count) for run in blocks])

    def guarded(self, _):
        """The first branch is invalid where it is not taken."""
        return lambda x, count: tf.cond(count > 0, lambda: x + tf.identity(x[:count])[0], lambda: x)

    def repeat(self, body, values, trips, is_bounded):
        step = lambda i, *values: (i + 1, *body(i, *values))  # noqa: E731
        bound = SIZE if is_bounded else None
        return tf.while_loop(lambda i, *_: i < trips, step, (0, *values), maximum_iterations=bound)[1:]

    def loop(self, block):
        body, is_counted, is_bounded = block(), self.random.random() < 0.5, self.random.random() < 0.7
        return lambda x, count: self.repeat(lambda i, y: [body(y, i)], [x], 2 if is_counted else count, is_bounded)[0]

    def stacked(self, block):
        body, size, grows = block(), self.random.choice([None, 2, 2]), self.random.random() < 0.2

        def run(x, count):
            trips = size or count
            rows = tf.TensorArray(tf.float32, 0 if grows else trips, dynamic_size=grows, element_shape=[SIZE])
            [rows] = self.repeat(lambda i, rows: [rows.write(i, body(x, i))], [rows], trips, is_bounded=True)
            return x + tf.reduce_sum(rows.stack(), axis=0) / 2

        return run

    def mapped(self, block):
        body = block()
        return lambda x, count: tf.reduce_mean(tf.map_fn(lambda row: body(row, count), tf.stack([x, -x])), axis=0)

    def nested(self, block):
        return tf.function(block(), autograph=False)

    def counting_loop(self, block):
        body = block()
        return lambda x, count: tf.while_loop(
            lambda _: self.calls.assign_add(1) % 3 > 0, lambda y: [body(y, count)], [x], maximum_iterations=SIZE
        )[0]

    def growing_loop(self, _):
        def run(x, count):
            grow = lambda y: [tf.concat([y, tf.sin(y)], 0)]  # noqa: E731
            [grown] = tf.while_loop(lambda y: tf.size(y) < count * SIZE, grow, [x], [tf.TensorShape([None])])
            return grown[-SIZE:]

        return run

    def gradient(self, block):
        body = block(True)

        def run(x, count):
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = tf.sin(body(x, count))
            return tf.sin(tf.convert_to_tensor(tape.gradient(y, x)))

        return run
