"""Giving values their inferred types, as far as the module stays valid."""

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from workbench.dialects.tf import are_cast_compatible
from workbench.ir import Module, Type, Value
from workbench.passes.shapes.functions import has_plain_body


@dataclass
class Agreements:
    """What the verifier demands of types. Values that would break a demand keep the types that they have."""

    equal: list[tuple[Value, Value]] = field(default_factory=list)
    compatible: list[tuple[Value, Value]] = field(default_factory=list)
    """Inference breaks this only where the program would fail if it got there, as in a branch never taken."""
    fixed: list[Value] = field(default_factory=list)

    def values_to_keep(self, types: Mapping[Value, Type]) -> Iterable[Value]:
        kept = list(self.fixed)
        for pairs, agree in (self.equal, operator.is_), (self.compatible, are_cast_compatible):
            for first, second in pairs:
                ours, theirs = types.get(first) or first.type, types.get(second) or second.type
                if not agree(ours, theirs):
                    kept += first, second
        partners: dict[Value, list[Value]] = {}
        for first, second in self.equal if kept else ():
            partners.setdefault(first, []).append(second)
            partners.setdefault(second, []).append(first)
        for value in kept:
            kept += partners.pop(value, ())
        return kept


def retype(module: Module, inferred: Mapping[Value, Type], agreements: Agreements) -> None:
    types = {value: type_ for value, type_ in inferred.items() if type_ is not value.type}
    for value in agreements.values_to_keep(types) if types else ():
        types.pop(value, None)
    for value, type_ in types.items():
        value.type = type_
    for function in module.functions if types else ():
        if has_plain_body(function):
            function.update_signature()
