"""SavedModels and GraphDefs. TensorFlow makes a function of each, which is then loaded like any other."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from workbench.files import decode
from workbench.importers.functions import load_concrete, load_function
from workbench.importers.tensorflow_package import import_tensorflow, reporting
from workbench.ir import Module, WorkbenchError
from workbench.passes.registry import unknown_name

_DEFAULT_SIGNATURE = "serving_default"
_PLACEHOLDERS = ("Placeholder", "PlaceholderV2")


def load_saved_model(directory: Path, entry: str | None, examples: Sequence[Any], named: Mapping[str, Any]) -> Module:
    """One signature, as a function of that name which takes its inputs and then the variables that it uses."""
    tf = import_tensorflow("loading a SavedModel")
    with reporting(f"{directory} is not a SavedModel that TensorFlow can read"):
        model = tf.saved_model.load(str(directory))
    names = list(getattr(model, "signatures", ()))
    if not names and entry is None and callable(model):
        return load_function(model.__call__, examples, named, owner=model)
    if entry is None and _DEFAULT_SIGNATURE not in names and len(names) != 1:
        advice = f"name one of {', '.join(names)} as the entry" if names else "save it with `signatures=`"
        raise WorkbenchError(f"{directory} has no default signature; {advice}")
    entry = entry or (_DEFAULT_SIGNATURE if _DEFAULT_SIGNATURE in names else names[0])
    if entry not in names:
        raise unknown_name("signature", entry, names).note(f"{directory} has {', '.join(names) or 'none'}")
    concrete = model.signatures[entry]
    given = _arguments(tf, dict(zip(concrete._arg_keywords, concrete.inputs, strict=False)), examples, named)
    module = load_concrete(tf, concrete, given, owner=model)
    module.entry()["sym_name"] = entry
    return module


def load_graph(
    data: bytes, path: Path, outputs: Sequence[str] | None, examples: Sequence[Any], named: Mapping[str, Any]
) -> Module:
    """`@main` takes the placeholders in the file's order. By default it returns what no node consumes."""
    from google.protobuf import text_format

    tf = import_tensorflow("loading a GraphDef")
    definition = tf.compat.v1.GraphDef()
    with reporting(f"{path} is not a GraphDef that TensorFlow can read"):
        if ".pbtxt" in path.suffixes:
            text_format.Parse(decode(data), definition)
        else:
            definition.ParseFromString(data)
        if not definition.node:
            raise WorkbenchError(f"{path} is not a GraphDef, or is one with no nodes")
        whole = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(definition, name=""), [])
    nodes = [whole.graph.get_operation_by_name(node.name) for node in definition.node]
    placeholders = {node.name: node.outputs[0] for node in nodes if node.type in _PLACEHOLDERS}
    consumed = {name.lstrip("^").partition(":")[0] for node in definition.node for name in node.input}
    with reporting(f"TensorFlow cannot make a function of {path}"):
        if outputs is None:
            sinks = [node for node in nodes if node.name not in consumed and node.name not in placeholders]
            fetches = [fetch for sink in sinks for fetch in sink.outputs or [sink]]
        else:
            wanted = [outputs] if isinstance(outputs, str) else outputs
            fetches = [whole.graph.get_tensor_by_name(name if ":" in name else f"{name}:0") for name in wanted]
        with whole.graph.as_default():  # A function cannot return a reference, and renames the nodes that it returns.
            results = [tf.identity(fetch, "output") if tf.is_tensor(fetch) else fetch for fetch in fetches]
        concrete = whole.prune(list(placeholders.values()), results)
    module = load_concrete(tf, concrete, _arguments(tf, placeholders, examples, named))
    module.entry()["sym_name"] = "main"
    return module


def _arguments(
    tf: Any, parameters: Mapping[str, Any], examples: Sequence[Any], named: Mapping[str, Any]
) -> list[Any] | None:
    """Examples given by position or by name, as tensors that fit the `parameters`."""
    if not (examples or named):
        return None
    given = dict(zip(parameters, examples, strict=False)) | dict(named)
    if given.keys() != parameters.keys() or len(examples) + len(named) != len(parameters):
        listed = ", ".join([f"{len(examples)} by position"] * bool(examples) + list(named))
        raise WorkbenchError(f"the inputs are ({', '.join(parameters)}), but the examples are ({listed})")
    tensors = []
    for name, parameter in parameters.items():
        with reporting(f"the example for {name} is no {parameter.dtype.name} tensor of shape {parameter.shape}"):
            tensors.append(tf.convert_to_tensor(given[name], parameter.dtype))
            parameter.shape.assert_is_compatible_with(tensors[-1].shape)
    return tensors
