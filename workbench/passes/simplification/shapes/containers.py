"""Tensor lists and optionals, whose item types follow from what is put into them.

A read can come before the write that decides its type: in a loop, or in the other branch of a condition. So
inference guesses the items of each container, walks the module, and revises the guesses until the writes bear them out.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce

import numpy as np

from workbench.dialects.tf import HandleType, held_type, most_refined, operand_groups
from workbench.ir import I64, Op, Shape, TensorType, Type
from workbench.passes.simplification.shapes.knowledge import Known, as_declared, either, known, only_type
from workbench.passes.simplification.shapes.partial_values import shape_elements

Item = tuple[Known, ...]
"""What a container holds: one tensor for a list, any number for an optional."""


class Guesses:
    def __init__(self) -> None:
        self.items: dict[Op, Item] = {}
        """By the op that makes the container."""
        self._refuted: set[Op] = set()

    def revise(self, containers: "Containers", everything: Iterable[Known]) -> bool:
        """Follow the writes of the last walk. False if nothing changes, and then all guesses are proven."""
        families = _families(containers.made, [item.sources for item in everything if len(item.sources) > 1])
        writes: dict[Op, list[Item]] = {}
        for sources, item in containers.writes.values():
            if sources:
                writes.setdefault(families[next(iter(sources))][0], []).append(item)
        before = dict(self.items)
        for first, items in writes.items():
            guess = self._next_guess(families[first], items)
            for maker in families[first]:
                if maker in self.items or not _is_implied(guess, containers.made[maker]):
                    self.items[maker] = guess
        return self.items != before

    def _next_guess(self, family: Sequence[Op], written: list[Item]) -> Item:
        current = [self.items[maker] for maker in family if maker in self.items]
        general = _combined(written, either)
        if any(_combined([guess, general], either) != guess for guess in current):
            self._refuted.update(family)
        if self._refuted.isdisjoint(family):
            # A write whose type is vague may only be so because it was computed from a read.
            return _combined(written, _both)
        return _combined([general, *current], either)


def _combined(items: Sequence[Item], combine: Callable[[Known, Known], Known]) -> Item:
    if len({tuple([part.type.dtype for part in item]) for item in items}) > 1:
        return ()
    return tuple([reduce(combine, parts) for parts in zip(*items, strict=True)])


def _both(first: Known, second: Known) -> Known:
    general = either(first, second)
    return known(most_refined(first.type, second.type) or general.type, None, None, general.sources)


def _is_implied(guess: Item, container: Type) -> bool:
    return _holding(container, guess) is container and not any(part.sources for part in guess)


def _holding(container: Type, item: Item) -> Type:
    guessed = TensorType((), HandleType("variant", [part.type for part in item]))
    return most_refined(container, guessed) or container


def _families(makers: Iterable[Op], meetings: Iterable[frozenset[Op]]) -> dict[Op, list[Op]]:
    """For each maker, all whose containers can end up in the same value as its own."""
    families = {maker: [maker] for maker in makers}
    for sources in set(meetings):
        merged = sorted({member for source in sources for member in families[source]}, key=lambda op: op.id)
        families.update(dict.fromkeys(merged, merged))
    return families


class Containers:
    """The rules of the container ops, and what they see during one walk."""

    def __init__(self, guesses: Guesses) -> None:
        self.guesses = guesses
        self.made: dict[Op, Type] = {}
        self.writes: dict[Op, tuple[frozenset[Op], Item]] = {}

    def infer_results(self, op: Op, operands: Sequence[Known]) -> Sequence[Known] | None:
        if op.name in ("tf.OptionalNone", "tf.OptionalFromValue"):
            made = self._make(op, op.result.type, None)
            return [self._write(op, made, operands, None) if operands else made]
        if op.name == "tf.OptionalGetValue":
            return self._items(operands[0])
        named = dict(zip(operand_groups(op), operands, strict=False))
        if "input_handle" not in named:
            return [self._make_list(op, named)]
        if op.name in _WRITES:
            return [self._write_list(op, named)]
        return self._read_list(op, named)

    def _make(self, op: Op, type_: Type, length: int | None) -> Known:
        self.made[op] = type_ = _holding(type_, self.guesses.items.get(op, ()))
        return known(type_, None, length, frozenset([op]))

    def _write(self, op: Op, container: Known, item: Iterable[Known], length: int | None) -> Known:
        self.writes[op] = container.sources, tuple([known(part.type, None, None, part.sources) for part in item])
        return known(container.type, None, length, container.sources)

    def _items(self, container: Known) -> list[Known]:
        element = container.type.element
        guesses = [self.guesses.items.get(source, ()) for source in container.sources]
        items = []
        for index, type_ in enumerate(element.subtypes if isinstance(element, HandleType) else ()):
            sources = [guess[index].sources for guess in guesses if index < len(guess)]
            items.append(known(type_, None, None, frozenset().union(*sources)))
        return items

    def _make_list(self, op: Op, named: dict[str, Known]) -> Known:
        tensor, type_ = named.get("tensor"), op.result.type
        if like := tensor.type if tensor else held_type(type_):
            type_ = _holding(type_, (only_type(TensorType(_spelled_shape(named["element_shape"]), like.element)),))
        if tensor is None:
            return self._make(op, type_, named["num_elements"].integer if "num_elements" in named else 0)
        length = _leading_size(tensor) if op.name == "tf.TensorListFromTensor" else None
        return self._write(op, self._make(op, type_, None), [_row(tensor)], length)

    def _write_list(self, op: Op, named: dict[str, Known]) -> Known:
        list_ = named["input_handle"]
        if op.name == "tf.TensorListResize":
            return known(list_.type, None, named["size"].integer, list_.sources)
        if op.name == "tf.TensorListSetItem":
            length = None if op.get("resize_if_index_out_of_bounds") else list_.length
            return self._write(op, list_, [named["item"]], length)
        if op.name == "tf.TensorListPushBack":
            return self._write(op, list_, [named["tensor"]], None if list_.length is None else list_.length + 1)
        indices = named["indices"].constant
        fits = indices is not None and list_.length is not None and bool((indices < list_.length).all())
        return self._write(op, list_, [_row(named["tensor"])], list_.length if fits else None)

    def _read_list(self, op: Op, named: dict[str, Known]) -> list[Known] | None:
        list_, result = named["input_handle"], op.result_types[-1]
        if op.name == "tf.TensorListLength":
            return [known(TensorType((), result.element), None if list_.length is None else np.array(list_.length))]
        if op.name == "tf.TensorListElementShape":
            held = held_type(list_.type)
            return [known(result, shape_elements(held))] if held and held.is_static else None
        if op.name == "tf.TensorListConcatV2":
            result = op.result_types[0]
        item = only_type(TensorType(_spelled_shape(named["element_shape"]), result.element))
        for stored in self._items(list_)[:1]:
            item = as_declared(stored, item.type)
        if op.name == "tf.TensorListGetItem":
            return [item]
        if op.name == "tf.TensorListPopBack":
            return [known(list_.type, None, list_.length - 1 if list_.length else None, list_.sources), item]
        count = _leading_size(named["indices"]) if "indices" in named else list_.length
        count = stated if (stated := op.get("num_elements", -1)) >= 0 else count
        shape = None if item.type.shape is None else (count, *item.type.shape)
        if op.name != "tf.TensorListConcatV2":
            return [only_type(TensorType(shape, result.element))]
        if shape is not None and len(shape) > 1:
            shape = (None if count is None or shape[1] is None else count * shape[1], *shape[2:])
        return [only_type(TensorType(shape, result.element)), only_type(TensorType([count], I64))]


def _spelled_shape(vector: Known) -> Shape | None:
    """A negative size is one that is not known, and the scalar -1 says nothing at all."""
    if vector.elements is None or vector.elements.ndim != 1:
        return None
    return tuple([size if size >= 0 else None for size in vector.elements.tolist()])


def _leading_size(tensor: Known) -> int | None:
    return tensor.type.shape[0] if tensor.type.shape else None


def _row(tensor: Known) -> Known:
    return only_type(TensorType(tensor.type.shape[1:] if tensor.type.shape else None, tensor.type.element))


_WRITES = tuple(f"tf.TensorList{name}" for name in ("PushBack", "Resize", "ScatterIntoExistingList", "SetItem"))
_MAKERS = ("FromTensor", "Reserve", "Scatter", "ScatterV2")
_READS = ("ConcatV2", "ElementShape", "Gather", "GetItem", "Length", "PopBack", "Stack")
CONTAINER_OPS = frozenset(
    ["tf.EmptyTensorList", "tf.OptionalFromValue", "tf.OptionalGetValue", "tf.OptionalNone", *_WRITES]
    + [f"tf.TensorList{name}" for name in (*_MAKERS, *_READS)]
)
