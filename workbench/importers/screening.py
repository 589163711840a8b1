"""Applying the list of harmless ops to an untrusted GraphDef, before TensorFlow sees it.

Importing a graph is enough to run some of it: TensorFlow evaluates stateless ops, `ReadFile` among them, to infer
shapes. So every node that is not shown to be harmless also gets a kernel label that no kernel has, and cannot run
by any route.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from workbench.dialects.tf.harmless_ops import DIRECT_CALLS, Strings, objection_to_op
from workbench.importers.graph_defs import ancestors, function_references, producer_name
from workbench.importers.tensorflow_package import op_definition
from workbench.ir import Module

_LABEL_ATTRIBUTE, _NO_KERNEL = "_kernel", "workbench-untrusted"
_COPIES = ("Identity", "PlaceholderWithDefault")
_CONTEXTS_PER_FUNCTION = 100

_Arguments = tuple[tuple[bytes, ...] | None, ...]


class Screening:
    """Judge each part of `graph` that is going to run, and then call `disable_the_rest`."""

    def __init__(self, graph: Any, directory: Path | None) -> None:
        self.graph, self.directory = graph, directory
        self.functions = {function.signature.name: function for function in graph.library.function}
        self._is_cleared: dict[tuple[str, str], bool] = {}
        """By function and node name: whether the node was harmless wherever it was met."""

    def refusal_of_nodes(self, roots: Iterable[str], fed: Collection[str] = ()) -> str:
        """Return why the nodes `roots` must not run with the tensors `fed` given by a caller; empty if they may."""
        by_name, unknown = {node.name: node for node in self.graph.node}, dict.fromkeys(map(producer_name, fed))
        # Feeding one result of a node does not keep it from running for another.
        replaced = {name for name in unknown if name in by_name and by_name[name].op in _COPIES}
        needed = ancestors(self.graph, roots, replaced)
        calls: list[tuple[str, _Arguments]] = []
        nodes = [node for node in self.graph.node if node.name in needed]
        refusal = self._judge("", nodes, partial(_strings, by_name, unknown), calls)
        return self._follow(calls, refusal)

    def refusal_of_function(self, name: str, captured: Sequence[Strings] = ()) -> str:
        """Return why a library function must not run, given the strings in its last arguments; empty if it may."""
        count = len(self.functions[name].signature.input_arg) if name in self.functions else 0
        return self._follow([(name, _frozen([*[None] * (count - len(captured)), *captured]))], "")

    def disable_the_rest(self) -> None:
        """Label each node that is neither harmless in any use nor cleared."""
        for owner, nodes in [
            ("", self.graph.node),
            *((f.signature.name, f.node_def) for f in self.graph.library.function),
        ]:
            for node in nodes:
                if not self._is_cleared.get((owner, node.name)) and self._objection(node, lambda tensor: None):
                    node.attr[_LABEL_ATTRIBUTE].s = _NO_KERNEL.encode()

    def _follow(self, calls: list[tuple[str, _Arguments]], refusal: str) -> str:
        seen: dict[str, set[_Arguments]] = {}
        for name, arguments in calls:
            if (function := self.functions.get(name)) is None:
                refusal = refusal or f"the function '{name}' is not in the graph's library"
                continue
            parameters, contexts = function.signature.input_arg, seen.setdefault(name, set())
            has_lists = any(parameter.number_attr or parameter.type_list_attr for parameter in parameters)
            # Grappler may call a function that implements an API in place of another.
            is_opaque = has_lists or "api_implements" in function.attr or len(arguments) != len(parameters)
            if is_opaque or len(contexts) >= _CONTEXTS_PER_FUNCTION:
                arguments = (None,) * len(parameters)
            if arguments not in contexts:
                contexts.add(arguments)
                given = {parameter.name: value for parameter, value in zip(parameters, arguments, strict=True)}
                strings = partial(_strings, {node.name: node for node in function.node_def}, given)
                found = self._judge(name, function.node_def, strings, calls)
                refusal = refusal or found
        return refusal

    def _judge(
        self, owner: str, nodes: Iterable[Any], strings: Callable[[str], Strings], calls: list[tuple[str, _Arguments]]
    ) -> str:
        """Return the first refusal among `nodes`, and add the functions that they name to `calls`."""
        refusal = ""
        for node in nodes:
            objection = self._objection(node, strings)
            self._is_cleared[owner, node.name] = self._is_cleared.get((owner, node.name), True) and not objection
            if objection and not refusal:
                refusal = f"the {node.op} op '{node.name}'{f' in the function {owner}' * bool(owner)} {objection}"
            is_direct = node.op in DIRECT_CALLS or node.op in self.functions
            arguments = _frozen(map(strings, _operands(node))) if is_direct else ()
            direct = node.op if node.op in self.functions else node.attr["f"].func.name if "f" in node.attr else ""
            names = [node.op] * (node.op in self.functions) + [found.name for found in function_references(node.attr)]
            calls += [(name, arguments if name == direct else ()) for name in names]
        return refusal

    def _objection(self, node: Any, strings: Callable[[str], Strings]) -> str | None:
        if node.op in self.functions and op_definition(node.op) is None:
            return None
        operands = _operands(node)
        return objection_to_op(
            node.op,
            partial(_attribute, node),
            lambda index: strings(operands[index]) if index < len(operands) else None,
            self.directory,
        )


def remove_labels(module: Module) -> None:
    """Take the labels of `disable_the_rest` off the ops of a converted graph."""
    for op in module.walk():
        if op.get(_LABEL_ATTRIBUTE) == _NO_KERNEL:
            op.discard(_LABEL_ATTRIBUTE)


def _operands(node: Any) -> list[str]:
    return [tensor for tensor in node.input if not tensor.startswith("^")]


def _frozen(arguments: Iterable[Strings]) -> _Arguments:
    return tuple(None if strings is None else tuple(strings) for strings in arguments)


def _strings(nodes: Mapping[str, Any], given: Mapping[str, Strings], tensor: str) -> Strings:
    """Return the strings in `tensor`, if it is a copy of a constant or of something `given`."""
    seen = set()
    while (name := producer_name(tensor)) not in seen:
        seen.add(name)
        if name in given:
            known = given[name]
            return None if known is None or name in nodes else list(known)
        if (node := nodes.get(name)) is None:
            break
        if node.op == "Const" and "value" in node.attr:
            value = node.attr["value"].tensor
            return None if value.tensor_content else list(value.string_val) or None
        if node.op not in _COPIES or not node.input:
            break
        tensor = node.input[0]
    return None


def _attribute(node: Any, name: str) -> Strings:
    if name not in node.attr:
        return []
    value = node.attr[name]
    return {"s": [value.s], "list": list(value.list.s)}.get(value.WhichOneof("value"))
