"""GraphDefs. TensorFlow makes a function of each, which is then loaded like any other."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from workbench.dialects.tf import HandleType, is_resource
from workbench.files import without_compression
from workbench.importers import graph_defs
from workbench.importers.functions import load_concrete
from workbench.importers.rehearsal import distrusting, rehearse_reference, rehearsing
from workbench.importers.screening import Screening, remove_labels
from workbench.importers.tensorflow_package import import_tensorflow, is_registered_function, reporting
from workbench.ir import Module, TensorType, WorkbenchError, restore
from workbench.ir.provenance import Provenance, UntrustedError
from workbench.passes.registry import unknown_name
from workbench.protos import element_of, shape_of
from workbench.runtime.trust import Guard

_LAST_VERSION_WITHOUT_SCALAR_PLACEHOLDERS = 21
"""Up to this GraphDef version, a placeholder's empty shape means any shape."""


def load_graph(
    data: bytes,
    path: Path,
    provenance: Provenance,
    outputs: Sequence[str] | None,
    examples: Sequence[Any],
    named: Mapping[str, Any],
) -> Module:
    """Return the graph as `@main`, which takes its `_Arg` nodes by index and then its placeholders in the file's order.

    It returns `outputs`, and then takes only what they need; by default its `_Retval` nodes, or what no node consumes.
    """
    outputs = [outputs] if isinstance(outputs, str) else outputs
    if outputs is not None and not (isinstance(outputs, Sequence) and all(isinstance(name, str) for name in outputs)):
        raise WorkbenchError("outputs are a list of names, such as ['logits', 'split:1']")
    file = _GraphFile(data, path, provenance, outputs, len(examples), tuple(named))
    with rehearsing(file.module, f"{path} is not a GraphDef that TensorFlow can read; it crashes on it"):
        tf = import_tensorflow("loading a GraphDef")
    function = file.function(tf)
    given, variables = arguments_from(tf, function.parameters, examples, named)
    module = function.module(tf, given, owner=variables)
    guard_reference(module, provenance, function.refusal)
    rehearse_reference(module, replace(file, provenance=distrusting(provenance, path.parent)).module, path)
    return module


class GraphFunction(NamedTuple):
    concrete: Any
    parameters: Mapping[str, Any]
    """By name, the `TensorSpec` of each argument."""
    refusal: str
    """Why TensorFlow must not run it; empty if it may."""
    held_types: Sequence[TensorType | None]
    """For each argument, what the graph says that it holds, if it is a variable."""

    def module(self, tf: Any, given: Sequence[Any] | None = None, owner: object = None) -> Module:
        module = load_concrete(tf, self.concrete, given, owner)
        entry = module.entry()
        entry["sym_name"] = "main"
        for argument, held in zip(entry.arguments, self.held_types, strict=False):
            if held and is_resource(argument.type):
                argument.type = TensorType(argument.type.shape, HandleType("resource", [held]))
        entry.update_signature()
        return module


def function_of(
    tf: Any, graph: Any, path: Path, provenance: Provenance, feeds: Sequence[str], fetches: Sequence[str]
) -> GraphFunction:
    """Return the part of `graph` between two lists of tensors. Of `fetches`, `^node` runs but gives no result."""
    graph_defs.keep_only(graph, graph_defs.ancestors(graph, [*feeds, *fetches]))
    graph_defs.remove_unused_functions(graph)
    refusal = ""
    if not provenance.trusted:
        screening = Screening(graph, provenance.directory)
        refusal = screening.refusal_of_nodes(fetches, feeds)
        screening.disable_the_rest()
    # A process has one function of each name, and another file, or another load of this one, may have taken it.
    names = [function.signature.name for function in graph.library.function]
    suffixes = itertools.chain([""], (f"_{number}" for number in itertools.count(1)))
    free = next(suffix for suffix in suffixes if not any(is_registered_function(name + suffix) for name in names))
    graph_defs.rename_functions(graph, free)
    handles = {node.name: _held_type(node) for node in graph.node if "_handle_dtypes" in node.attr}
    with reporting(f"{path} is not a GraphDef that TensorFlow can read"):
        specs = {name: _spec(tf, graph, name) for name in feeds}
        graph_defs.remove_placeholders(graph, feeds)
        # `prune` would be shorter, but drops the nodes and attributes that make a TPU cluster.
        concrete = tf.compat.v1.wrap_function(partial(_build, tf, graph, feeds, fetches), list(specs.values()))
    return GraphFunction(concrete, specs, refusal, [handles.get(name) for name in feeds])


def _held_type(node: Any) -> TensorType | None:
    """Return the type of the variable that a dumped `_Arg` node stands for."""
    dtypes, shapes = node.attr["_handle_dtypes"].list.type, node.attr.get("_handle_shapes")
    if len(dtypes) != 1 or (element := element_of(dtypes[0])) is None:
        return None
    return TensorType(shape_of(shapes.list.shape[0]) if shapes and shapes.list.shape else None, element)


def _spec(tf: Any, graph: Any, tensor: str) -> Any:
    """Return the type of a placeholder, or of another tensor that a signature feeds."""
    name = graph_defs.producer_name(tensor)
    node = next(node for node in graph.node if node.name == name)
    declared = node.attr.get("shape") if node.op.startswith("Placeholder") else None
    shape = tf.TensorShape(declared.shape if declared else None)
    if shape.rank == 0 and graph.versions.producer <= _LAST_VERSION_WITHOUT_SCALAR_PLACEHOLDERS:
        shape = tf.TensorShape(None)
    dtype = node.attr.get("dtype") or node.attr.get("T")
    return tf.TensorSpec(shape, tf.as_dtype(dtype.type if dtype else 0).base_dtype, name)


def _build(tf: Any, graph: Any, feeds: Sequence[str], fetches: Sequence[str], *arguments: Any) -> list[Any]:
    """Import `graph` into the function that is being traced, and return its results."""
    fed = {name if ":" in name else f"{name}:0": argument for name, argument in zip(feeds, arguments, strict=True)}
    names = list(dict.fromkeys(graph_defs.producer_name(name) for name in fetches if name not in fed))
    read = {name if ":" in name else f"{name}:0" for node in graph.node for name in node.input}
    mapped = {name: argument for name, argument in fed.items() if name in read}
    nodes = dict(zip(names, tf.import_graph_def(graph, mapped, names, name="") or (), strict=True))
    results, effects = [], tf.compat.v1.get_default_graph().control_outputs
    for name in fetches:
        node_name, _, index = name.lstrip("^").partition(":")
        if name in fed:
            results.append(fed[name])
        elif name.startswith("^") or not (index or nodes[node_name].outputs):
            effects.append(nodes[node_name])
        else:
            results += [nodes[node_name].values()[int(index)]] if index else nodes[node_name].outputs
    # A function cannot return a reference, and renames the nodes that it returns. When TensorFlow inlines one that
    # has results, it drops the effects that they do not wait for.
    stem = "output"
    while any(node.name.lower().startswith(stem) and node.name.endswith("_RetVal") for node in graph.node):
        stem += "_of_main"
    with tf.control_dependencies(effects):
        return [tf.identity(result, stem) for result in results]


def guard_reference(module: Module, provenance: Provenance, refusal: str) -> None:
    """Give `module` its provenance, and keep TensorFlow from running an untrusted one that could do harm."""
    module.provenance = provenance._replace(origins=module.provenance.origins)
    if provenance.trusted:
        return
    remove_labels(module)
    if not (module.sample and (reference := module.sample.reference)):
        return
    loaded = module.snapshot()  # TensorFlow runs the program as it was loaded, however the module is edited.

    def guarded(inputs: Sequence[Any]) -> Any:
        if refusal:
            raise UntrustedError(refusal)
        original = restore(loaded)
        original.provenance = provenance
        Guard(original.entry()).require_harmless_on(inputs)
        return reference(inputs)

    module.sample = module.sample._replace(reference=guarded)


def arguments_from(
    tf: Any, parameters: Mapping[str, Any], examples: Sequence[Any], named: Mapping[str, Any]
) -> tuple[list[Any] | None, list[Any]]:
    """Return examples given by position or by name as tensors that fit `parameters`, and the variables behind them."""
    if not (examples or named):
        return None, []
    given = dict(zip(parameters, examples, strict=False)) | dict(named)
    if given.keys() != parameters.keys() or len(examples) + len(named) != len(parameters):
        listed = ", ".join([f"{len(examples)} by position"] * bool(examples) + list(named))
        raise WorkbenchError(f"the inputs are ({', '.join(parameters)}), but the examples are ({listed})")
    tensors, variables = [], []
    for name, parameter in parameters.items():
        with reporting(f"the example for {name} is no {parameter.dtype.name} tensor of shape {parameter.shape}"):
            if parameter.dtype == tf.resource and getattr(given[name], "dtype", None) is not tf.resource:
                variables.append(tf.Variable(given[name]))
                tensors.append(variables[-1].handle)
            else:
                tensors.append(tf.convert_to_tensor(given[name], parameter.dtype))
                parameter.shape.assert_is_compatible_with(tensors[-1].shape)
    return tensors, variables


@dataclass(frozen=True)
class _GraphFile:
    """All that it takes to make the file's function, in this process or in another."""

    data: bytes
    path: Path
    provenance: Provenance
    outputs: Sequence[str] | None
    positional_examples: int
    named_examples: tuple[str, ...]

    def function(self, tf: Any) -> GraphFunction:
        is_text = without_compression(self.path).suffix.lower() == ".pbtxt"
        with reporting(f"{self.path} is not a GraphDef that TensorFlow can read"):
            graph = graph_defs.parse_message(tf.compat.v1.GraphDef(), self.data, self.path, is_text=is_text)
        if not graph.node:
            raise WorkbenchError(f"{self.path} is not a GraphDef, or is one with no nodes")
        new_names = graph_defs.rename_internal_nodes(graph)
        placeholders = [node.name for node in graph.node if node.op in graph_defs.PLACEHOLDERS]
        arguments, results = graph_defs.lower_signature(graph, self.path)
        feeds = [*arguments, *placeholders]
        if self.outputs is None:
            fetches = self._default_fetches(graph, feeds, results)
        else:
            fetches = [graph_defs.renamed(name if ":" in name else f"{name}:0", new_names) for name in self.outputs]
            feeds = self._feeds_for(graph, feeds, fetches)
        return function_of(tf, graph, self.path, self.provenance, feeds, fetches)

    @staticmethod
    def _default_fetches(graph: Any, feeds: Sequence[str], results: Sequence[str]) -> list[str]:
        used = {*feeds, *results, *(graph_defs.producer_name(name) for node in graph.node for name in node.input)}
        sinks = [node.name for node in graph.node if node.name not in used]
        return [*results, *(f"^{name}" for name in sinks)] if results else sinks

    def _feeds_for(self, graph: Any, feeds: list[str], fetches: Sequence[str]) -> list[str]:
        """Return the feeds that `fetches` need, and those that have an example all the same."""
        names = [node.name for node in graph.node]
        if missing := [name for name in map(graph_defs.producer_name, fetches) if name not in names]:
            raise unknown_name("node", missing[0], names).note(f"outputs are nodes of {self.path}")
        if self.positional_examples + len(self.named_examples) == len(feeds):
            return feeds
        needed = graph_defs.ancestors(graph, fetches).union(self.named_examples)
        return [name for name in feeds if name in needed]

    def module(self) -> Module:
        """Return the graph without examples."""
        tf = import_tensorflow("loading a GraphDef")
        function = self.function(tf)
        module = function.module(tf)
        guard_reference(module, self.provenance, function.refusal)
        return module
