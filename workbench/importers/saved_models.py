"""SavedModels. TensorFlow loads one, and its signature is then loaded like any other function."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from workbench.dialects.tf.harmless_ops import Strings
from workbench.files import read_bytes
from workbench.importers.functions import load_concrete, load_function
from workbench.importers.graph_defs import parse_message, producer_name
from workbench.importers.graphs import arguments_from, function_of, guard_reference
from workbench.importers.rehearsal import distrusting, portable, rehearse_reference, rehearsing
from workbench.importers.screening import Screening
from workbench.importers.tensorflow_package import (
    import_tensorflow,
    load_saved_model_message,
    matches_fingerprint,
    reporting,
    saved_model_message,
    tensorflow_1_initialization,
)
from workbench.ir import Module, WorkbenchError
from workbench.ir.provenance import Provenance
from workbench.passes.registry import unknown_name

_DEFAULT_SIGNATURE = "serving_default"
_INTERNAL_SIGNATURES = ("__saved_model_init_op", "__saved_model_train_op")
_RESOURCE_FUNCTIONS = ("_create_resource", "_initialize", "_destroy_resource")


def load_saved_model(
    file: Path, provenance: Provenance, entry: str | None, examples: Sequence[Any], named: dict[str, Any]
) -> Module:
    """Return one signature, as a function of that name which takes its inputs and then the variables that it uses.

    `file` is the model's `saved_model.pb` or `.pbtxt`. The keyword `tags` in `named` chooses among its MetaGraphs.
    """
    import_tensorflow("loading a SavedModel")
    directory = file.parent
    # What TensorFlow wrote itself it can read, so most models are spared a second load.
    if matches_fingerprint(directory):
        return _load(file, provenance, entry, examples, named)
    given = list(map(portable, examples)), {name: portable(value) for name, value in named.items()}
    load_again = partial(_load, file.absolute(), distrusting(provenance, directory), entry, *given)
    with rehearsing(load_again, f"{directory} is not a SavedModel that TensorFlow can read; it crashes on it"):
        pass
    module = _load(file, provenance, entry, examples, dict(named))
    rehearse_reference(module, load_again, directory)
    return module


def _load(
    file: Path, provenance: Provenance, entry: str | None, examples: Sequence[Any], named: dict[str, Any]
) -> Module:
    tf, directory = import_tensorflow("loading a SavedModel"), file.parent
    unreadable = f"{directory} is not a SavedModel that TensorFlow can read"
    with reporting(unreadable):
        saved = parse_message(saved_model_message(), read_bytes(file), file, is_text=file.suffix == ".pbtxt")
    meta_graph = _keep_one_meta_graph(saved, directory, named)
    entry = _signature_name(meta_graph, directory, entry)
    refusal = ""
    if not provenance.trusted:
        screening = Screening(meta_graph.graph_def, provenance.directory)
        with reporting(unreadable):
            at_load, refusal = _screen(meta_graph, directory.absolute(), entry, screening)
        if at_load:
            provenance = provenance._replace(refusal=f"when {directory} is initialized, {at_load}")
            return _load_uninitialized(tf, meta_graph, file, entry, provenance)
        screening.disable_the_rest()
    with reporting(unreadable):
        model = load_saved_model_message(saved, directory.absolute())
    if entry is None:
        module = load_function(model.__call__, examples, named, owner=model)
    else:
        concrete = model.signatures[entry]
        parameters = dict(zip(concrete._arg_keywords, concrete.inputs, strict=False))
        given, variables = arguments_from(tf, parameters, examples, named)
        module = load_concrete(tf, concrete, given, owner=(model, variables))
        module.entry()["sym_name"] = entry
    guard_reference(module, provenance, refusal)
    return module


def _keep_one_meta_graph(saved: Any, directory: Path, named: dict[str, Any]) -> Any:
    """Remove all but the MetaGraph that the keyword `tags` names, and return it."""
    graphs = saved.meta_graphs
    if not graphs:
        raise WorkbenchError(f"{directory} is not a SavedModel, or is one with no MetaGraph")
    is_an_input = len(graphs) == 1 and any("tags" in each.inputs for each in graphs[0].signature_def.values())
    tags = None if is_an_input else named.pop("tags", None)
    choices = " or ".join(repr(list(graph.meta_info_def.tags)) for graph in graphs)
    if tags is None and len(graphs) > 1:
        raise WorkbenchError(f"{directory} has {len(graphs)} MetaGraphs; choose with tags= or --tags: {choices}")
    if tags is not None:
        tags = [tag.strip() for tag in tags.split(",")] if isinstance(tags, str) else tags
        if not (isinstance(tags, Collection) and all(isinstance(tag, str) for tag in tags)):
            raise WorkbenchError(f"tags are a list of strings; {directory} has {choices}")
        found = [index for index, graph in enumerate(graphs) if set(graph.meta_info_def.tags) == set(tags)]
        if not found:
            raise WorkbenchError(f"{directory} has no MetaGraph with the tags {list(tags)}; it has {choices}")
        del graphs[found[0] + 1 :]
        del graphs[: found[0]]
    return graphs[0]


def _signature_name(meta_graph: Any, directory: Path, entry: str | None) -> str | None:
    """Return the signature to load; None stands for the `__call__` of a model that has no signature."""
    names = sorted(name for name in meta_graph.signature_def if name not in _INTERNAL_SIGNATURES)
    if not names and entry is None and _functions_at(meta_graph, "__call__"):
        return None
    if entry is None and _DEFAULT_SIGNATURE not in names and len(names) != 1:
        advice = f"name one of {', '.join(names)} as the entry" if names else "save it with `signatures=`"
        raise WorkbenchError(f"{directory} has no default signature; {advice}")
    entry = entry or (_DEFAULT_SIGNATURE if _DEFAULT_SIGNATURE in names else names[0])
    if entry not in names:
        raise unknown_name("signature", entry, names).note(f"{directory} has {', '.join(names) or 'none'}")
    return entry


def _screen(meta_graph: Any, directory: Path, entry: str | None, screening: Screening) -> tuple[str, str]:
    """Return why what runs during the load must not, and why the entry must not; each is empty if it may."""
    if meta_graph.HasField("object_graph_def"):

        def refusal_of(functions: Sequence[str]) -> str:
            found = [screening.refusal_of_function(name, _captured(meta_graph, name, directory)) for name in functions]
            return next(filter(None, found), "")

        path = ("signatures", entry) if entry else ("__call__",)
        return refusal_of(list(_run_at_load(meta_graph))), refusal_of(_functions_at(meta_graph, *path))

    assert entry is not None
    roots, files = tensorflow_1_initialization(meta_graph, directory)
    _replace_with_constants(meta_graph.graph_def, files)
    signature = meta_graph.signature_def[entry]
    of_entry = screening.refusal_of_nodes(_tensor_names(signature.outputs), _tensor_names(signature.inputs))
    return screening.refusal_of_nodes(roots), of_entry


def _run_at_load(meta_graph: Any) -> Iterator[str]:
    """Yield the functions with which TensorFlow 2 creates, restores, initializes and destroys the model's objects."""
    objects = meta_graph.object_graph_def.nodes
    for saved in objects:
        ids = [child.node_id for child in saved.children if child.local_name in _RESOURCE_FUNCTIONS]
        ids = ids if saved.WhichOneof("kind") == "resource" else []
        for saveable in saved.saveable_objects.values():
            ids += [saveable.save_function, saveable.restore_function]
        for node_id in ids:
            yield from _functions_of(objects[node_id])


def _functions_at(meta_graph: Any, *path: str) -> list[str]:
    """Return the library functions behind the model's attribute `path`."""
    objects, node_id = meta_graph.object_graph_def.nodes, 0
    for name in path:
        children = objects[node_id].children if 0 <= node_id < len(objects) else ()
        node_id = {child.local_name: child.node_id for child in children}.get(name, -1)
    return _functions_of(objects[node_id]) if 0 <= node_id < len(objects) else []


def _functions_of(saved: Any) -> list[str]:
    if saved.WhichOneof("kind") == "bare_concrete_function":
        return [saved.bare_concrete_function.concrete_function_name]
    return list(saved.function.concrete_functions)


def _captured(meta_graph: Any, function: str, directory: Path) -> list[Strings]:
    """Return the path of each asset that `function` captures, and None for each other capture."""
    objects = meta_graph.object_graph_def
    bound = objects.concrete_functions[function].bound_inputs if function in objects.concrete_functions else ()
    return [
        [os.fsencode(directory / "assets" / meta_graph.asset_file_def[saved.asset.asset_file_def_index].filename)]
        if saved.WhichOneof("kind") == "asset"
        else None
        for saved in (objects.nodes[node_id] for node_id in bound)
    ]


def _replace_with_constants(graph: Any, files: Mapping[str, bytes]) -> None:
    """Put the paths that the loader feeds into the graph, so that they are the only ones that those tensors hold."""
    paths = {producer_name(tensor): path for tensor, path in files.items()}
    for node in graph.node:
        if node.name in paths:
            string = import_tensorflow("loading a SavedModel").string.as_datatype_enum
            node.op = "Const"
            node.ClearField("input")
            node.ClearField("attr")
            node.attr["dtype"].type = node.attr["value"].tensor.dtype = string
            node.attr["value"].tensor.string_val.append(paths[node.name])


def _tensor_names(infos: Mapping[str, Any]) -> list[str]:
    """Return the tensors of a signature's inputs or outputs, in alphabetical order of their keys."""

    def names(info: Any) -> list[str]:
        if info.HasField("coo_sparse"):
            sparse = info.coo_sparse
            return [sparse.indices_tensor_name, sparse.values_tensor_name, sparse.dense_shape_tensor_name]
        return [info.name] if info.name else [name for part in info.composite_tensor.components for name in names(part)]

    return [name for key in sorted(infos) for name in names(infos[key])]


def _load_uninitialized(tf: Any, meta_graph: Any, file: Path, entry: str | None, provenance: Provenance) -> Module:
    """Return the entry from the graph alone, to be looked at: its variables have no values, and nothing has run."""
    graph = meta_graph.graph_def
    if entry is None:
        feeds, fetches = _add_call(graph, _functions_at(meta_graph, "__call__")[0], file)
    else:
        signature = meta_graph.signature_def[entry]
        feeds, fetches = _tensor_names(signature.inputs), _tensor_names(signature.outputs)
    module = function_of(tf, graph, file, provenance, feeds, fetches).module(tf)
    module.entry()["sym_name"] = entry or "main"
    guard_reference(module, provenance, provenance.refusal)
    return module


def _add_call(graph: Any, name: str, file: Path) -> tuple[list[str], list[str]]:
    """Replace the graph's nodes with a call of the function `name`. Return its feeds and fetches."""
    function = next((each for each in graph.library.function if each.signature.name == name), None)
    if function is None:
        raise WorkbenchError(f"{file} lacks the function {name}, which is its `__call__`")
    graph.ClearField("node")
    feeds = [f"argument_{index}" for index in range(len(function.signature.input_arg))]
    for feed, parameter in zip(feeds, function.signature.input_arg, strict=True):
        graph.node.add(name=feed, op="Placeholder").attr["dtype"].type = parameter.type
    graph.node.add(name="call", op=name, input=feeds)
    return feeds, ["call"]
