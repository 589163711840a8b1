"""Reading and rewriting a GraphDef as a message, before TensorFlow builds anything from it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from google.protobuf import text_format

from workbench.files import PathLike, decode
from workbench.importers.log_lines import without_colour
from workbench.ir import WorkbenchError

PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
ARGUMENTS = ("_Arg", "_DeviceArg")
RESULTS = ("_Retval", "_DeviceRetval")


def parse_message(message: Any, data: bytes, path: PathLike, *, is_text: bool) -> Any:
    """Fill `message` from a file's content, and return it."""
    if is_text:
        return text_format.Parse(without_colour(decode(data, path)), message)
    message.ParseFromString(data)
    return message


def producer_name(tensor: str) -> str:
    """Return the node in a reference such as `^node`, `node:1` or `node:output:0`."""
    return tensor.lstrip("^").partition(":")[0]


def all_nodes(graph: Any) -> Iterator[Any]:
    """Yield the nodes of the graph, and of every function in its library."""
    yield from graph.node
    for function in graph.library.function:
        yield from function.node_def


def function_references(attributes: Mapping[str, Any]) -> Iterator[Any]:
    """Yield each `NameAttrList` in `attributes`, at any depth."""
    for value in attributes.values():
        for reference in [value.func] if value.HasField("func") else value.list.func:
            yield reference
            yield from function_references(reference.attr)


def callee_names(node: Any) -> list[str]:
    """Return the names in `node` that may be those of functions. Its op is one in a legacy call."""
    return [node.op, *(reference.name for reference in function_references(node.attr))]


def rename_callees(nodes: Iterable[Any], new_names: Mapping[str, str]) -> None:
    for node in nodes:
        node.op = new_names.get(node.op, node.op)
        for reference in function_references(node.attr):
            reference.name = new_names.get(reference.name, reference.name)


def ancestors(graph: Any, roots: Iterable[str], fed: Collection[str] = ()) -> set[str]:
    """Return the names of the `roots` and of the nodes that they need, looking no further than the nodes `fed`."""
    inputs = {node.name: node.input for node in graph.node if node.name not in fed}
    found, pending = set(), list(map(producer_name, roots))
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += map(producer_name, inputs.get(name, ()))
    return found


def keep_only(graph: Any, names: Collection[str]) -> None:
    """Remove the other nodes, and the requests to be placed with them."""
    _remove(graph.node, lambda node: node.name not in names)
    for node in graph.node:
        if "_class" in node.attr:
            groups = node.attr["_class"].list.s
            groups[:] = [group for group in groups if group.decode(errors="replace").removeprefix("loc:@") in names]


def remove_placeholders(graph: Any, tensors: Iterable[str]) -> None:
    """Remove the placeholders among `tensors`, and control edges from them. Their consumers must be given a value."""
    names = set(map(producer_name, tensors)) & {node.name for node in graph.node if node.op in PLACEHOLDERS}
    keep_only(graph, {node.name for node in graph.node} - names)
    for node in graph.node:
        node.input[:] = [name for name in node.input if not (name.startswith("^") and name[1:] in names)]


def remove_unused_functions(graph: Any) -> None:
    """A dump has the library of its whole process, parts of which TensorFlow cannot import."""
    functions = {function.signature.name: function for function in graph.library.function}
    gradients = {pair.function_name: pair.gradient_func for pair in graph.library.gradient}
    used: set[str] = set()
    nodes = list(graph.node)
    for node in nodes:
        names = callee_names(node)
        for name in {*names, *(gradients.get(name, "") for name in names)} & functions.keys() - used:
            used.add(name)
            nodes += functions[name].node_def
    _remove(graph.library.function, lambda function: function.signature.name not in used)
    _remove(graph.library.gradient, lambda pair: not {pair.function_name, pair.gradient_func} <= used)


def rename_functions(graph: Any, suffix: str) -> None:
    """Add `suffix` to the name of every function in the library, wherever it appears."""
    names = [function.signature.name for function in graph.library.function]
    rename_callees(all_nodes(graph), {name: name + suffix for name in names})
    for function in graph.library.function:
        function.signature.name += suffix
    for pair in graph.library.gradient:
        pair.function_name += suffix
        pair.gradient_func += suffix


def rename_internal_nodes(graph: Any) -> dict[str, str]:
    """Drop the leading underscore that only TensorFlow itself may give a node. Return the new names by the old."""
    taken, names = {node.name for node in graph.node}, {}
    for node in graph.node:
        if node.name.startswith("_"):
            name = node.name.lstrip("_") or "node"
            while name in taken:
                name += "_"
            taken.add(name)
            names[node.name] = name
            node.name = name
    for node in graph.node if names else ():
        node.input[:] = [renamed(tensor, names) for tensor in node.input]
    return names


def renamed(tensor: str, names: Mapping[str, str]) -> str:
    """Return the reference `tensor` with its node's new name, if `names` has one."""
    name = producer_name(tensor)
    return tensor.replace(name, names.get(name, name), 1)


def lower_signature(graph: Any, path: PathLike) -> tuple[list[str], list[str]]:
    """Turn a function body's `_Arg` nodes into placeholders, and its `_Retval` nodes into identities.

    Return the names of each kind in the order of their indices. TensorFlow aborts if it meets either in a graph.
    """
    arguments, results = _by_index(graph, ARGUMENTS, path), _by_index(graph, RESULTS, path)
    for node in arguments:
        dtype = node.attr["T"].type
        shapes = list(node.attr["_output_shapes"].list.shape) if "_output_shapes" in node.attr else []
        node.op, node.attr["dtype"].type = "Placeholder", dtype
        if shapes:
            node.attr["shape"].shape.CopyFrom(shapes[0])
        del node.attr["T"]
    for node in results:
        node.op = "Identity"
    for node in (*arguments, *results):
        del node.attr["index"]
    return [node.name for node in arguments], [node.name for node in results]


def _remove(messages: Any, is_unwanted: Callable[[Any], bool]) -> None:
    for index in reversed(range(len(messages))):
        if is_unwanted(messages[index]):
            del messages[index]


def _by_index(graph: Any, ops: Collection[str], path: PathLike) -> list[Any]:
    nodes: dict[int, Any] = {}
    for node in graph.node:
        if node.op in ops:
            if "index" not in node.attr or "T" not in node.attr:
                raise WorkbenchError(f"{path}: the {node.op} node '{node.name}' needs the attributes 'index' and 'T'")
            if (first := nodes.setdefault(node.attr["index"].i, node)) is not node:
                raise WorkbenchError(f"{path}: the {node.op} nodes '{first.name}' and '{node.name}' have one index")
    return [nodes[index] for index in sorted(nodes)]
