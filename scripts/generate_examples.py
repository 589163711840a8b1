"""Regenerate workbench/examples/data from workbench/examples/programs.py. Needs TensorFlow."""

import json
import zlib
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from workbench.examples import DATA, SOURCE
from workbench.examples.programs import PROGRAMS, Example, Random
from workbench.importers.functions import load_function
from workbench.ir import UNKNOWN, Location, NameLocation, node_name, source_position


def portable(location: Location) -> Location:
    """The node's name, and its line if that is in the examples' source."""
    position, name = source_position(location), node_name(location)
    line = position._replace(file=SOURCE.name) if position and position.file == str(SOURCE) else UNKNOWN
    return NameLocation(name, line) if name else line


def write(program: Callable[[Random], Example]) -> None:
    name = program.__name__
    example = program(np.random.default_rng(zlib.crc32(name.encode())))
    example.function.__name__ = name  # TensorFlow names the cluster after it.
    function = tf.function(example.function, autograph=False)
    module = load_function(function, example.arguments, {})
    module.entry()["sym_name"] = name
    for op in module.walk():
        op.location = portable(op.location)
    (DATA / f"{name}.mlir").write_text(module.text(locations=True), encoding="utf-8")

    assert module.sample is not None
    inputs, concrete = module.sample.inputs, function.get_concrete_function(*example.arguments)
    outputs = (example.on_cpu or function)(*tf.nest.map_structure(tf.constant, example.arguments))
    captured = enumerate(concrete.captured_inputs, start=len(inputs) - len(concrete.captured_inputs))
    arrays = {f"arg{index}": value for index, value in enumerate(inputs)}
    arrays |= {f"out{index}": output.numpy() for index, output in enumerate(tf.nest.flatten(outputs))}
    for index, handle in captured:
        arrays[f"var{index}"] = tf.raw_ops.ReadVariableOp(resource=handle, dtype=inputs[index].dtype).numpy()
    np.savez(DATA / f"{name}.npz", allow_pickle=False, **arrays)


if __name__ == "__main__":
    for each in PROGRAMS:
        write(each)
    summaries = {each.__name__: each.__doc__ for each in PROGRAMS}
    (DATA / "summaries.json").write_text(json.dumps(summaries, indent=2) + "\n", encoding="utf-8")
