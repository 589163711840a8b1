"""What ten times the depth of nested calls costs."""

from functools import partial

import numpy as np

import workbench as wb
from tests.benchmarks.measuring import Row, timings

T = "tensor<4xf32>"
_SHALLOW, _DEEP = 50, 500


def tf_call(level):
    return f'"tf.PartitionedCall"(%0) {{f = @f{level}}}'


def nested_calls(depth, call=tf_call):
    """Each function takes a sine, and calls the next. Each op is on the line of `model.py` that is ten times its level."""
    functions = []
    for level in range(depth + 1):
        last = call(level + 1) if level < depth else '"tf.Abs"(%0)'
        functions.append(f"""func.func {f"private @f{level}" if level else "@main"}(%x: {T}) -> {T} {{
          %0 = "tf.Sin"(%x) : ({T}) -> {T} loc("model.py":{10 * level}:1)
          %1 = {last} : ({T}) -> {T} loc("model.py":{10 * level}:2)
          return %1 : {T}
        }}""")
    return "\n".join(functions)


def to_hlo(text):
    """Return the trace of `text`, with its device program's stages, and the text of its last host stage."""
    trace = wb.trace(wb.parse(text))
    assert trace.programs[0].hlo
    return trace, trace.last.text(locations=True)


def call_depth():
    texts = nested_calls(_DEEP), nested_calls(_SHALLOW)
    (trace, deep), (_, shallow) = map(to_hlo, texts)
    assert trace.check(np.ones(4, np.float32)).ok
    work = f"{_DEEP} nested calls beside {_SHALLOW}"
    seconds = timings([partial(to_hlo, text) for text in texts], rounds=5)
    yield Row(f"{work}: from text to HLO", *map(min, seconds), "s", 13)
    yield Row(f"{work}: the last stage, printed with locations", len(deep) / 1e3, len(shallow) / 1e3, "KB", 13)
