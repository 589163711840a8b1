"""Modules and functions: the ops that hold a program together."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

from workbench.ir.attributes import EMPTY, Dictionary
from workbench.ir.blocks import Block, Region
from workbench.ir.core import Op
from workbench.ir.errors import WorkbenchError
from workbench.ir.locations import UNKNOWN, Location
from workbench.ir.provenance import Provenance
from workbench.ir.records import OpRecord
from workbench.ir.restore import restore_regions
from workbench.ir.types import FunctionType, Type
from workbench.ir.values import Value, omit, types_of

_Side = Literal["arg_attrs", "res_attrs"]
_restoring = threading.RLock()


class Function(Op, name="func.func"):
    __slots__ = ()

    @staticmethod
    def from_body(
        symbol: str, body: Block, *, origin: Op | Sequence[Op] = (), visibility: str | None = "private"
    ) -> Function:
        """A function in no module. `body` ends in `func.return`, and gives the signature."""
        signature = FunctionType(types_of(body.arguments), body.terminator.operand_types)
        attributes: dict[str, object] = {"sym_name": symbol, "function_type": signature}
        if visibility:
            attributes["sym_visibility"] = visibility
        function = Op.create(Function.NAME, attributes=attributes, regions=[body], origin=origin)
        assert isinstance(function, Function)
        return function

    @property
    def symbol(self) -> str:
        """The name that callers use, without the `@`."""
        symbol: str = self.get("sym_name")
        return symbol

    @property
    def signature(self) -> FunctionType:
        signature: FunctionType = self.get("function_type")
        return signature

    @property
    def is_public(self) -> bool:
        return self.get("sym_visibility") in (None, "public")

    @property
    def is_declaration(self) -> bool:
        return not self.regions[0].blocks

    @property
    def arguments(self) -> tuple[Value, ...]:
        return self.body.arguments

    @property
    def returned(self) -> tuple[Value, ...]:
        """The values that the function returns."""
        return self.regions[0].blocks[-1].terminator.operands

    def update_signature(self) -> None:
        """Follow the body, after its arguments or returned values were retyped or added to at the end."""
        self["function_type"] = FunctionType(types_of(self.arguments), types_of(self.returned))
        for side in ("arg_attrs", "res_attrs"):
            self._set_side(side, self._side(side))

    def add_argument(self, type_: Type, attributes: Mapping[str, object] = EMPTY) -> Value:
        dictionaries = [*self._side("arg_attrs"), Dictionary(attributes)]
        argument = self.body.add_argument(type_, self.location)
        self["function_type"] = FunctionType(types_of(self.arguments), self.signature.results)
        self._set_side("arg_attrs", dictionaries)
        return argument

    def erase_arguments(self, indices: Collection[int]) -> None:
        kept = omit(self._side("arg_attrs"), indices)
        self.body.erase_arguments(indices)
        self["function_type"] = FunctionType(types_of(self.arguments), self.signature.results)
        self._set_side("arg_attrs", kept)

    def erase_returned(self, indices: Collection[int]) -> None:
        kept = omit(self._side("res_attrs"), indices)
        self.body.terminator.operands = omit(self.returned, indices)
        self["function_type"] = FunctionType(self.signature.inputs, types_of(self.returned))
        self._set_side("res_attrs", kept)

    @property
    def argument_attributes(self) -> tuple[Dictionary, ...]:
        """One dictionary for each argument. To change many, assign them all at once."""
        return self._side("arg_attrs")

    @argument_attributes.setter
    def argument_attributes(self, dictionaries: Iterable[Mapping[str, object]]) -> None:
        self._set_side("arg_attrs", dictionaries)

    @property
    def result_attributes(self) -> tuple[Dictionary, ...]:
        return self._side("res_attrs")

    @result_attributes.setter
    def result_attributes(self, dictionaries: Iterable[Mapping[str, object]]) -> None:
        self._set_side("res_attrs", dictionaries)

    def annotate_arguments(self, name: str, values: Mapping[int, object]) -> None:
        """Set the attribute `name` of the arguments at the keys of `values`."""
        self._annotate("arg_attrs", name, values)

    def annotate_results(self, name: str, values: Mapping[int, object]) -> None:
        self._annotate("res_attrs", name, values)

    def _annotate(self, side: _Side, name: str, values: Mapping[int, object]) -> None:
        dictionaries = list(self._side(side))
        for index, value in values.items():
            dictionaries[index] = dictionaries[index].updated({name: value})
        self._set_side(side, dictionaries)

    def _side(self, side: _Side) -> tuple[Dictionary, ...]:
        count = len(self.signature.inputs if side == "arg_attrs" else self.signature.results)
        stored: tuple[Dictionary, ...] = self.get(side, ())
        return stored[:count] + (EMPTY,) * (count - len(stored))

    def _set_side(self, side: _Side, dictionaries: Iterable[Mapping[str, object]]) -> None:
        if any(listed := list(dictionaries)):
            self[side] = listed
        else:
            self.discard(side)


class Sample(NamedTuple):
    """Inputs that came with a program, and how to ask its source for the right answer."""

    inputs: tuple[Any, ...]
    """None stands for an argument that came with a type but no value."""
    reference: Callable[[Sequence[Any]], tuple[Sequence[Any], Mapping[int, Any]]] | None = None
    """From inputs to the outputs, and the final value of each resource argument by its index."""
    captured: int = 0
    """How many of the last inputs the program holds itself, such as its variables. A caller may leave those out."""
    oracle: str = "TensorFlow"
    """Who computes `reference`."""
    flatten: Callable[[Sequence[Any]], Sequence[Any]] | None = None
    """From a caller's inputs, which may be nested as the source takes them, to one for each argument."""

    def given(self, inputs: Sequence[Any]) -> Sample:
        """This sample with a caller's `inputs` in place of its own."""
        inputs = self.flatten(inputs) if self.flatten else inputs
        are_left_out = len(inputs) + self.captured == len(self.inputs)
        return self._replace(inputs=(*inputs, *self.inputs[len(inputs) :]) if are_left_out else tuple(inputs))


class Module(Op, name="builtin.module"):
    """A program. `str(module)` is its MLIR text."""

    sample: Sample | None = None
    provenance: Provenance = Provenance()
    _source: tuple[OpRecord, bool]
    """For a module that `restore` made: its record then, and whether that was verified."""

    @cached_property
    def _regions(self) -> tuple[Region, ...]:  # type: ignore[override]
        with _restoring:
            if "_regions" not in vars(self):
                record, is_verified = self._source
                self._regions = restore_regions(record, self, is_verified=is_verified)
                del self._source
        return self._regions

    def clone(self, mapping: dict[Value, Value] | None = None) -> Self:
        copy = super().clone(mapping)
        copy.provenance = self.provenance
        return copy

    @staticmethod
    def empty(attributes: Mapping[str, object] = EMPTY, location: Location = UNKNOWN) -> Module:
        return Module(Module.NAME, (), (), Dictionary(attributes), (Region([Block()]),), location)

    @staticmethod
    def around(op: Op) -> Module:
        """The innermost module that holds `op`."""
        if (module := op.enclosing(Module)) is None:
            raise op.error("is in no module")
        return module

    @property
    def functions(self) -> list[Function]:
        """The functions that have a body."""
        return [op for op in self.body.ops if isinstance(op, Function) and not op.is_declaration]

    def lookup(self, symbol: str) -> Function | None:
        found = self.body.symbols.get(symbol)
        return found if isinstance(found, Function) else None

    def add(self, function: Function, *, after: Op | None = None) -> Function:
        """Insert `function`, at the end by default. A name that is taken gets a numeric suffix."""
        taken, stem = self.body.symbols, function.symbol
        if stem in taken:
            function["sym_name"] = f"{stem}_{_free_suffix(stem, taken)}"
        return self.body.insert(function, before=after.next if after else None)

    def entry(self, symbol: str | None = None) -> Function:
        """The function `symbol`; else the one with `tf.entry_function`, `main`, or the only public one."""
        functions = self.functions
        if symbol is not None:
            choices = [[function for function in functions if function.symbol == symbol]]
        else:
            choices = [
                [function for function in functions if "tf.entry_function" in function],
                [function for function in functions if function.symbol == "main"],
                [function for function in functions if function.is_public],
            ]
        for candidates in choices:
            if len(candidates) == 1:
                return candidates[0]
        problem = f"has no function @{symbol}" if symbol else "has no single entry function"
        known = ", ".join(f"@{function.symbol}" for function in functions[:20])
        advice = f"name one of {known} as the entry" if known else "it defines none"
        raise WorkbenchError(f"the module {problem}; {advice}", self.location)

    def __str__(self) -> str:
        return self.text()

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        return {"text/plain": self.text().rstrip("\n")}


def restore(record: OpRecord, *, is_verified: bool = False) -> Module:
    """Return a fresh module equal to `record`. Ops keep their ids, so later snapshots compare with earlier ones.

    Its editable ops are made when it is first looked into; printing or tracing it needs none.
    If the record `is_verified`, later verification looks only at what changes.
    """
    if record.name != Module.NAME:
        raise WorkbenchError(f"'{record.name}' op is not a module", record.location, record.id)
    module = Module(Module.NAME, (), (), record.attributes, (), record.location)
    module.id, module.origins, module._source = record.id, record.origins, (record, is_verified)
    module._record, module._verified = record, record if is_verified else None
    del module._regions
    return module


def _free_suffix(stem: str, taken: Collection[str]) -> int:
    """A free suffix that follows a taken one. Bisection keeps a thousand `_func_N` from costing N each."""
    low, high = -1, 0
    while f"{stem}_{high}" in taken:
        low, high = high, 2 * high + 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if f"{stem}_{middle}" in taken else (low, middle)
    return high
