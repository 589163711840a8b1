"""What an op is belongs in its definition, so no other code may keep a table of op names."""

import ast
import re
from pathlib import Path

import pytest

import workbench
from workbench.dialects.tf import op_names

ROOT = Path(workbench.__file__).parent
MAY_NAME_OPS = ("ops", "dialects", "examples")

# A pass may name the ops that it exists to rewrite. Each entry is such a table, or one that TensorFlow's pass has too.
OWN_TABLES = {
    "passes/control_flow/tf_region_control_flow_to_functional.py:RegionsToFunctional",
    "passes/export/tf_tpu_device_propagation.py:_FOLLOWERS",
}


def is_op_name(node):
    """A string that is an op's name, with or without its dialect, or the start of one, or a formatted one that would be."""
    if isinstance(node, ast.JoinedStr):
        return isinstance(start := node.values[0], ast.Constant) and start.value == "tf."
    if not (isinstance(node, ast.Constant) and isinstance(text := node.value, str)):
        return False
    return f"tf.{text}" in op_names() or re.fullmatch(r"tf\._?[A-Z]\w+", text) is not None


def tables(source):
    """The top-level names under which `source` lists three ops or more, or makes their names in a loop."""
    for statement in ast.parse(source).body:
        decorators = {
            id(node) for decorator in getattr(statement, "decorator_list", ()) for node in ast.walk(decorator)
        }
        for node in ast.walk(statement):
            items = getattr(node, "elts", None) or getattr(node, "keys", None) or getattr(node, "args", None)
            is_list = isinstance(items, list) and sum(map(is_op_name, items)) >= 3
            is_loop = is_op_name(made := getattr(node, "elt", None) or getattr(node, "key", None)) and made
            if (is_list or is_loop) and id(node) not in decorators:
                yield getattr(statement, "name", None) or ast.unparse(statement).split()[0].strip(":,(")


def test_only_definitions_keep_tables_of_op_names():
    paths = [path.relative_to(ROOT) for path in ROOT.rglob("*.py")]
    found = {
        f"{path.as_posix()}:{name}"
        for path in paths
        if path.parts[0] not in MAY_NAME_OPS
        for name in tables((ROOT / path).read_text())
    }
    assert found == OWN_TABLES, "declare a trait in workbench/ops, and ask the op for it"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('READS = ("tf.ReadVariableOp", "tf.ResourceGather", "tf.VariableShape")', ["READS"]),
        ('RULES: dict = {"tf.Sin": 1, "tf.Cos": 2, "tf.Tan": 3}', ["RULES"]),
        ('def f(op): return op.name.startswith(("tf.Recv", "tf.Send", "tf.Enqueue"))', ["f"]),
        ('NAMES = [f"tf.{name}" for name in others]', ["NAMES"]),
        ('def f(scope): return scope.walk("tf.Sin", "tf.Cos", "tf.Tan")', ["f"]),
        ('@pattern("tf.Sin", "tf.Cos", "tf.Tan")\ndef f(op): ...', []),
        ('def f(builder): return builder.op("tf.Sin", ["x", "y", "z"])', []),
    ],
)
def test_a_table_is_recognized(source, expected):
    assert list(tables(source)) == expected
