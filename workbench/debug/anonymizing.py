"""The text of a module without the names that were generated for it, and without the order that they caused."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.dialects.tf_executor import CONTROL, Graph
from workbench.ir import Dictionary, OpRecord, WorkbenchError, print_op
from workbench.ir.attributes import DeferredString
from workbench.ir.embedding import read_embedded
from workbench.protos import TPUCompileMetadataProto, decode_either, to_text

_LABELS = (
    "_class",
    "_else_func_name",
    "_gradient_op_type",
    "_then_func_name",
    "_xla_original_oc_node_name",
    "backward_function_name",
    "debug_name",
    "forward_function_name",
    "hlo.module",
    "tf._original_func_name",
    "tf._user_specified_name",
    "tf.entry_function",
)
"""Attributes that hold names on which nothing that the program computes depends."""

_LINKS = {
    "cluster": ("_tpu_replicate", "_replication_info", "_tpu_compilation_status", "_pivot_for_cluster", "_XlaScope"),
    "host": ("_xla_outside_compilation",),
    "shared": ("shared_name",),
    "key": (
        "key",
        "send_key",
        "recv_key",
        "_workbench_send_key",
        "_workbench_recv_key",
        "_xla_host_transfer_rendezvous",
    ),
    "callback": ("token",),
}
"""By their kind, the attributes of which it matters only which ops have the same name in them."""
_KIND_OF = {attribute: kind for kind, attributes in _LINKS.items() for attribute in attributes}

_METADATA_NAMES = ("function_library_fingerprint", "mlir_fingerprint", "module_name", "session_handle")


def anonymous_text(module: OpRecord, *, sorts_graphs: bool = False) -> str:
    """Return text that is equal for modules that differ only in names. Embedded modules and metadata follow in full.

    sorts_graphs: also ignore the order of a graph's nodes and control edges, which TensorFlow takes from their names.
    """
    return _Anonymizer({}).text(_with_sorted_graphs(module) if sorts_graphs else module)


class _Anonymizer:
    """Numbers the names of one module, in the order in which they are first used."""

    def __init__(self, links: dict[tuple[str, str], str]) -> None:
        self._links = links
        """Shared with the embedded modules, which use the host's keys."""
        self._symbols: dict[str, str] = {}
        self._appendices: list[str] = []
        self._renamed: dict[Dictionary, Dictionary] = {}

    def text(self, module: OpRecord) -> str:
        functions = _in_order_of_use(module.children)
        self._symbols = {op.attributes.get("sym_name"): f"function{number}" for number, op in enumerate(functions)}
        module = module.with_children(functions)._replace(attributes=module.attributes.without("sym_name"))
        return "".join([print_op(self._op(module)), *self._appendices])

    def _op(self, op: OpRecord) -> OpRecord:
        return op._replace(attributes=self._attributes(op.attributes)).map_children(self._op)

    def _attributes(self, attributes: Dictionary) -> Dictionary:
        if attributes not in self._renamed:
            self._renamed[attributes] = self._dictionary(attributes).rename_symbols(self._symbols)
        return self._renamed[attributes]

    def _dictionary(self, attributes: Dictionary) -> Dictionary:
        kept = attributes.without(*_LABELS)
        return Dictionary({name: self._value(name, value) for name, value in kept.items()}, kept.properties)

    def _value(self, name: str, value: object) -> object:
        if isinstance(value, Dictionary):
            return self._dictionary(value)
        if type(value) is tuple:
            return tuple(self._value(name, item) for item in value)
        if not (isinstance(value, str | DeferredString) and value):
            return value
        if name == "sym_name":
            return self._symbols.get(str(value), value)
        if kind := _KIND_OF.get(name):
            number = sum(known == kind for known, _ in self._links)
            return self._links.setdefault((kind, str(value)), f"{kind}{number}")
        if name.endswith("mlir_module") and (embedded := _parsed(value)):
            self._appendices.append(_Anonymizer(self._links).text(embedded))
        elif name == "metadata" and (metadata := decode_either(TPUCompileMetadataProto, str(value))):
            self._appendices.append(_metadata_text(metadata))
        else:
            return value
        return f"appendix {len(self._appendices)}"


def _parsed(text: str | DeferredString) -> OpRecord | None:
    """Return None for text that is no module, which is then compared as it stands."""
    try:
        return read_embedded(text)
    except WorkbenchError:
        return None


def _metadata_text(original: TPUCompileMetadataProto) -> str:
    metadata = TPUCompileMetadataProto()
    metadata.CopyFrom(original)
    for field in _METADATA_NAMES:
        metadata.ClearField(field)
    for argument in metadata.args:
        argument.ClearField("name")
    return f"{to_text(metadata)}\n"


def _in_order_of_use(functions: Sequence[OpRecord]) -> list[OpRecord]:
    """Return the public functions, then those that they reach, and then the rest."""
    by_name = {op.attributes.get("sym_name"): op for op in functions}
    found: dict[int, OpRecord] = {}
    for root in sorted(functions, key=lambda op: op.attributes.get("sym_visibility") == "private"):
        pending = [root]
        for function in pending:
            if function.id not in found:
                found[function.id] = function
                names = (name for op in (function, *function.walk()) for name in op.attributes.symbols)
                pending += [by_name[name] for name in names if name in by_name]
    return list(found.values())


def _with_sorted_graphs(op: OpRecord) -> OpRecord:
    is_graph = op.name == Graph.NAME
    return op.with_children(_sorted_nodes(op.children)) if is_graph else op.map_children(_with_sorted_graphs)


def _sorted_nodes(nodes: Sequence[OpRecord]) -> list[OpRecord]:
    """Return a graph's nodes in an order that follows from its edges alone, with the fetch last."""
    producers = {result.id: (node.id, index) for node in nodes for index, result in enumerate(node.results)}
    arguments = sorted({value.id for node in nodes for op in (node, *node.walk()) for value in op.operands})
    ranks = {value: rank for rank, value in enumerate(value for value in arguments if value not in producers)}
    digests: dict[int, int] = {}
    sources: dict[int, list[int]] = {}
    sorted_nodes: dict[int, OpRecord] = {}
    for node in nodes:
        own = {result.id for op in node.walk() for result in op.results}
        controls = [value for value in node.operands if value.type is CONTROL and value.id in producers]
        controls.sort(key=lambda value: digests.get(producers[value.id][0], 0))
        data = [value for value in node.operands if value not in controls]
        sorted_nodes[node.id] = node._replace(operands=(*data, *controls))
        used = [*(value for op in node.walk() for value in op.operands if value.id not in own), *data, *controls]
        sources[node.id] = [producers[value.id][0] for value in used if value.id in producers]
        inputs = [
            (digests.get(producers[value.id][0]), producers[value.id][1]) if value.id in producers else ranks[value.id]
            for value in used
        ]
        digests[node.id] = hash((*inputs, *(_nameless(op) for op in (node, *node.walk()))))
    *body, fetch = nodes
    order: dict[int, OpRecord] = {}
    entered: set[int] = set()
    pending = [*sorted((node.id for node in body), key=digests.__getitem__), *reversed(sources[fetch.id])]
    while pending:
        if pending[-1] in entered:
            done = pending.pop()
            order.setdefault(done, sorted_nodes[done])
        else:
            entered.add(pending[-1])
            pending += [source for source in reversed(sources[pending[-1]]) if source not in entered]
    return [*order.values(), sorted_nodes[fetch.id]]


def _nameless(op: OpRecord) -> tuple[str, str]:
    attributes = op.attributes.without(*_LABELS, *_KIND_OF)
    return op.name, attributes.rename_symbols(dict.fromkeys(attributes.symbols, "function")).text
