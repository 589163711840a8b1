"""What dialects tell the parser, the printer and the verifier about their ops, types and attributes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from workbench.ir.attributes import EMPTY, Attribute, Dictionary, Opaque
from workbench.ir.types import Type

if TYPE_CHECKING:
    from workbench.ir.attribute_parser import AttributeParser
    from workbench.ir.core import Op
    from workbench.ir.locations import Location
    from workbench.ir.parser import Parser
    from workbench.ir.printer import Printer
    from workbench.ir.records import OpRecord

ResultGroups = Sequence[tuple[str, int]]
"""How results print: a name and a count for each group, as in `%outputs:2, %control`."""


@dataclass(frozen=True, slots=True)
class OpSpec:
    inherent: frozenset[str] = frozenset()
    """Attributes that print as properties, in `<{...}>`."""
    defaults: Dictionary = EMPTY
    """Attributes that an op gets when its text leaves them out."""
    parse: Callable[[Parser, str, Location], Op] | None = None
    """Reads the custom syntax that follows the op's name."""
    print: Callable[[Printer, OpRecord], None] | None = None
    """Writes the custom syntax that follows the op's name."""
    verify: Callable[[Op], None] | None = None
    result_groups: Callable[[OpRecord], ResultGroups] | None = None
    hides_regions: Callable[[OpRecord], bool] | None = None
    """Whether the custom syntax shows no name of a value or block inside the op."""
    parents: tuple[str, ...] = ()
    """If any, the ops that this one may be directly inside."""
    regions: int | None = None
    operands: int | None = None
    results: int | None = None
    """How many regions, operands and results it has, where that is fixed."""
    terminator: str | None = None
    """If set, each region is one block that ends in this op."""
    is_terminator: bool = False
    is_branch: bool = False
    """It may name blocks to go on with."""
    is_isolated: bool = False
    """Its regions use no value from outside."""
    refers_to_symbols: bool = False
    """Its verifier looks at other functions, so it runs even when the op is unchanged."""
    reads_constants: bool = False
    """Its verifier looks at the values of constant operands."""

    @property
    def is_self_contained(self) -> bool:
        """Whether its attributes and types alone decide if an op without regions is well formed."""
        return not (self.parents or self.is_terminator or self.refers_to_symbols)


UNREGISTERED = OpSpec()


class _Specs(dict[str, OpSpec]):
    def __missing__(self, name: str) -> OpSpec:
        describe = DIALECTS.get(name.partition(".")[0])
        self[name] = spec = (describe and describe(name)) or UNREGISTERED
        return spec


SPECS = _Specs()
"""The spec of any op name."""

DIALECTS: dict[str, Callable[[str], OpSpec | None]] = {}
"""For a dialect with many ops, a function that makes each one's spec when it is first met."""

TYPE_PARSERS: dict[str, Callable[[AttributeParser, str], Type | None]] = {}
"""For a dialect, reads the rest of `!dialect.name`; None leaves the type as text."""

ATTRIBUTE_PARSERS: dict[str, Callable[[AttributeParser], Any]] = {}
"""For `dialect.name`, reads the rest of `#dialect.name`."""

ATTRIBUTE_DECODERS: list[Callable[[Opaque], Attribute | None]] = []
"""Each gives the meaning of some attributes that were read as text, and None for the others."""

OLD_NAMES: dict[str, str] = {}
"""Today's names for ops, attributes on ops, and (with their `!` or `#`) dialects of types and attributes."""
