"""Short ways to write programs that use variables, and to read the edges of a graph."""

import random

from workbench import parse
from workbench.dialects.tf_executor import Graph, is_control

ALIASES = "!f = tensor<f32>\n!h = tensor<!tf_type.resource<tensor<f32>>>\n!s = tensor<!tf_type.string>\n"
ARGUMENTS = "%a: !h, %b: !h, %x: !f, %y: !f, %p: tensor<i1>, %s: !s, %dims: tensor<0xi32>"
TO_ISLANDS = "tf-functional-to-executor-conversion,tf-executor-split-into-island-per-op"
UNKNOWN = '"tf.PrintV2"(%s) : (!s) -> ()'


def read(handle, name=""):
    return f'{name and f"{name} = "}"tf.ReadVariableOp"({handle}) : (!h) -> !f'


def assign(handle, value="%x"):
    return f'"tf.AssignVariableOp"({handle}, {value}) : (!h, !f) -> ()'


def send(key):
    return f'"tf._XlaSendFromHost"(%x, %s) {{key = "{key}", device_ordinal = 0}} : (!f, !s) -> ()'


def labelled(line, ids):
    return line.replace(") : (", f') {{_parallel_execution_ids = "{ids}"}} : (', 1)


def program(*lines, functions=""):
    body = "\n".join(lines)
    return f"{ALIASES}func.func @step({ARGUMENTS}) {{\n{body}\nreturn\n}}\n{functions}"


def graph(*nodes, fetch=""):
    return program("tf_executor.graph {", *nodes, f"tf_executor.fetch {fetch}", "}")


def parsed_ops(*lines, functions=""):
    return parse(program(*lines, functions=functions)).functions[0].body.ops


def nodes(module):
    return Graph.of(module.functions[0]).body.ops


def edges(module):
    """For each node, the fetch included, the positions of the nodes that it has control edges from."""
    listed = nodes(module)
    return [[listed.index(value.op) for value in node.operands if is_control(value)] for node in listed]


def contents(module):
    """The names of the ops in each island."""
    return [[op.name for op in node.body.ops_without_terminator] for node in nodes(module) if node.regions]


def random_program(seed):
    choose = random.Random(seed).choice
    handles, values, lines = ["%a", "%b"], ["%x"], []
    for index in range(choose(range(2, 12))):
        handle, value, name = choose(handles), choose(values), f"%{index}"
        branches = "then_branch = @peek, else_branch = @peek, is_stateless = false"
        results, line = choose([
            (values, read(handle, name)),
            (values, read(handle, name)),
            ([], assign(handle, value)),
            ([], assign(handle, value)),
            ([], UNKNOWN),
            (values, f'{name} = "tf.Sin"({value}) : (!f) -> !f'),
            (values, f'{name} = "tf.TPUExecute"({value}, %s) : (!f, !s) -> !f'),
            (values, f'{name} = "tf.{choose(["RandomUniform", "RandomStandardNormal"])}"(%dims) : (tensor<0xi32>) -> !f'),
            (handles, f'{name} = "tf.Identity"({handle}) : (!h) -> !h'),
            (handles, f'{name} = "tf.Select"(%p, {handle}, %b) : (tensor<i1>, !h, !h) -> !h'),
            (handles, f'{name} = "tf.VarHandleOp"() {{container = "", shared_name = "{choose("uv")}"}} : () -> !h'),
            (handles, f'{name} = "tf.If"(%p, {handle}) {{{branches}}} : (tensor<i1>, !h) -> !h'),
        ])  # fmt: skip
        results.append(name)
        lines.append(line)
    return program(*lines, functions=f"func.func @peek(%v: !h) -> !h {{ {read('%v')}\n return %v : !h }}")
