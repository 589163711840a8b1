"""Seeded clusters that read and assign variables in nested control flow, with some ops on the host."""

import itertools
import random

import numpy as np

from workbench.runtime import Runner

T = "tensor<2xf32>"
HANDLE = f"tensor<!tf_type.resource<{T}>>"
DEVICES = 'tf.devices = ["/job:localhost/replica:0/task:0/device:CPU:0"]'
VARIABLES = ["%v0", "%v1", "%v2"]


def in_cluster(arguments, body, result=None, attributes=""):
    """A module whose `@main` is one cluster. `result` is the type of `%out`, which `body` defines."""
    bound, returned, type_ = ("%cluster = ", f"%out : {result}", result) if result else ("", "", "()")
    return f"""module attributes {{{DEVICES}}} {{
      func.func @main({arguments}) -> {type_} {{
        {bound}"tf_device.cluster"() ({{
          {body}
          tf_device.return {returned}
        }}) {{{attributes}}} : () -> {type_}
        return {returned.replace("%out", "%cluster")}
      }}
    }}"""


def assert_same_values(original, rewritten, inputs):
    want, have = (Runner(module).run(inputs) for module in (original, rewritten))
    assert have.variables.keys() == want.variables.keys()
    pairs = zip([*have.outputs, *have.variables.values()], [*want.outputs, *want.variables.values()], strict=True)
    for actual, expected in pairs:
        if expected.dtype.kind in "fc":
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)
        else:
            np.testing.assert_array_equal(actual, expected)


class Program:
    def __init__(self, seed, host_share=0.0):
        self.random = random.Random(seed)
        self.host_share = host_share
        self.numbers = itertools.count()
        lines, last = self.block(["%x"], depth=0)
        body = f'{lines}\n%out = "tf.Neg"({last}) : ({T}) -> {T}'
        self.text = in_cluster(", ".join([f"%x: {T}", *(f"{v}: {HANDLE}" for v in VARIABLES)]), body, T)
        self.inputs = list(np.random.default_rng(seed).normal(size=(4, 2)).astype(np.float32))

    def block(self, visible, depth):
        lines, values = [], list(visible)
        kinds = [self.arithmetic] * 3 + [self.read, self.assign, self.scatter]
        kinds += [self.branch, self.case, self.loop] if depth < 2 else []
        for _ in range(self.random.randint(2, 6) + 4 * (depth == 0)):
            name = f"%t{next(self.numbers)}"
            lines.append(self.random.choice(kinds)(name, values, depth))
            if f"{name} = " in lines[-1]:
                values.append(name)
        return "\n".join(lines), values[-1]

    def marker(self):
        return '{_xla_outside_compilation = "0"}' if self.random.random() < self.host_share else ""

    def arithmetic(self, name, values, depth):
        op = self.random.choice(["tf.AddV2", "tf.Sub", "tf.Atan2"])
        return f'{name} = "{op}"({values[-1]}, {self.random.choice(values)}) {self.marker()} : ({T}, {T}) -> {T}'

    def read(self, name, values, depth):
        return f"""{name}_read = "tf.ReadVariableOp"({self.random.choice(VARIABLES)}) : ({HANDLE}) -> {T}
            {name} = "tf.Sub"({name}_read, {values[-1]}) : ({T}, {T}) -> {T}"""

    def assign(self, name, values, depth):
        op = self.random.choice(["tf.AssignVariableOp", "tf.AssignVariableOp", "tf.AssignAddVariableOp"])
        return f"""{name}_same = "tf.Identity"({self.random.choice(VARIABLES)}) : ({HANDLE}) -> {HANDLE}
            "{op}"({name}_same, {values[-1]}) : ({HANDLE}, {T}) -> ()"""

    def scatter(self, name, values, depth):
        return f"""{name}_rows = "tf.Const"() {{value = dense<[1, 0]> : tensor<2xi32>}} : () -> tensor<2xi32>
            "tf.ResourceScatterSub"(%v2, {name}_rows, {values[-1]}) : ({HANDLE}, tensor<2xi32>, {T}) -> ()"""

    def choice(self, name, values):
        return f"""{name}_0 = "tf.Const"() {{value = dense<0> : tensor<i32>}} : () -> tensor<i32>
            {name}_i = "tf.ArgMax"({values[-1]}, {name}_0) {self.marker()} : ({T}, tensor<i32>) -> tensor<i32>"""

    def regions(self, values, depth):
        blocks = [self.block(values, depth + 1) for _ in range(2)]
        return ", ".join(f'{{ {lines}\n"tf.Yield"({last}) : ({T}) -> () }}' for lines, last in blocks)

    def branch(self, name, values, depth):
        return f"""{self.choice(name, values)}
            {name}_p = "tf.Equal"({name}_i, {name}_0) {self.marker()} : (tensor<i32>, tensor<i32>) -> tensor<i1>
            {name} = "tf.IfRegion"({name}_p) ({self.regions(values, depth)}) {{is_stateless = false}} : (tensor<i1>) -> {T}"""

    def case(self, name, values, depth):
        return f"""{self.choice(name, values)}
            {name} = "tf.CaseRegion"({name}_i) ({self.regions(values, depth)}) {{is_stateless = false}} : (tensor<i32>) -> {T}"""

    def loop(self, name, values, depth):
        lines, last = self.block([*values, f"{name}_x"], depth + 1)
        entry, i32 = f"^bb0({name}_i: tensor<i32>, {name}_x: {T}):", "tensor<i32>"
        return f"""{name}_n = "tf.Const"() {{value = dense<{self.random.randint(0, 3)}> : {i32}}} : () -> {i32}
            {name}_0 = "tf.Const"() {{value = dense<0> : {i32}}} : () -> {i32}
            {name}_1 = "tf.Const"() {{value = dense<1> : {i32}}} : () -> {i32}
            {name}_count, {name} = "tf.WhileRegion"({name}_0, {values[-1]}) ({{ {entry}
              {name}_more = "tf.Less"({name}_i, {name}_n) {self.marker()} : ({i32}, {i32}) -> tensor<i1>
              "tf.Yield"({name}_more) : (tensor<i1>) -> ()
            }}, {{ {entry}
              {lines}
              {name}_next = "tf.AddV2"({name}_i, {name}_1) : ({i32}, {i32}) -> {i32}
              "tf.Yield"({name}_next, {last}) : ({i32}, {T}) -> ()
            }}) {{is_stateless = false}} : ({i32}, {T}) -> ({i32}, {T})"""
