"""Putting a module in a string attribute such as `mlir_module`, and hashing it, without spelling its big constants."""

from __future__ import annotations

import hashlib
import io
import re
from collections.abc import Iterator
from functools import lru_cache

from workbench.ir.attributes import DeferredString
from workbench.ir.core import Op
from workbench.ir.dense import Dense, Encoded
from workbench.ir.journal import current_journal
from workbench.ir.module import Module, restore
from workbench.ir.parser import parse_module
from workbench.ir.records import OpRecord
from workbench.ir.strings import to_bytes

_MARK = "\0"
"""Comes before a digest in an abbreviated text. No string can imitate it, since the printer escapes it in those."""
_DIGEST = re.compile(f"{_MARK}([0-9a-f]{{64}})")


class EmbeddedModule(DeferredString):
    """The text of a module that has big constants, which it holds by reference. `str` spells it out."""

    def __init__(self, module: Module, end: str) -> None:
        self.record = module.snapshot()
        self._constants = {constant.digest: constant for _, _, constant in big_constants(module)}
        self._abbreviated = _located_text(_abbreviated(module), end)
        super().__init__(self._abbreviated)

    def pieces(self) -> Iterator[str]:
        for index, piece in enumerate(_DIGEST.split(self._abbreviated)):
            yield from self._constants[piece].hex_pieces() if index % 2 else [piece]


def big_constants(root: Op) -> Iterator[tuple[Op, str, Dense]]:
    """Yield each big constant that is an attribute of an op in `root`, after that op and the attribute's name."""
    for op in root.walk():
        if op.attributes.is_big:
            values = op.attributes.items()
            yield from ((op, name, value) for name, value in values if isinstance(value, Dense) and value.is_big)


def embed(module: Module, end: str = "") -> str | EmbeddedModule:
    """Return the attribute that spells `module`, with locations and then `end`. Lineage follows the ops in there."""
    embedded = EmbeddedModule(module, end) if any(big_constants(module)) else _located_text(module, end)
    if journal := current_journal():
        journal.embedded[embedded] = module.snapshot()
    return embedded


def read_embedded(embedded: str | DeferredString) -> OpRecord:
    """Return the module that an attribute spells."""
    return embedded.record if isinstance(embedded, EmbeddedModule) else _parsed(str(embedded))


def embedded_bytes(embedded: str | DeferredString) -> bytes:
    """Return the bytes of a string attribute, with no second copy of them in memory meanwhile."""
    buffer = io.BytesIO()
    buffer.writelines(map(to_bytes, [embedded] if isinstance(embedded, str) else embedded.pieces()))
    return buffer.getvalue()


def digest_of(module: Module) -> str:
    """Return a hash of the module's text, in which each big constant is its digest and so is not read again."""
    text = (_abbreviated(module) if any(big_constants(module)) else module).text()
    return hashlib.sha256(to_bytes(text)).hexdigest()


def _located_text(module: Module, end: str) -> str:
    return module.text(locations=True).rstrip("\n") + end


def _abbreviated(module: Module) -> Module:
    """Return a copy in which each big constant prints as its key."""
    copy = restore(module.snapshot())
    for op, name, constant in list(big_constants(copy)):
        op[name] = _printing_its_key(constant)
    return copy


def _printing_its_key(constant: Dense) -> Dense:
    # Dictionaries are interned by their values' keys, so this one's must differ from the constant's.
    return Encoded(constant.key.replace("#", _MARK, 1), constant.type, lambda: constant.array, is_splat=False)


@lru_cache(maxsize=16)
def _parsed(text: str) -> OpRecord:
    return parse_module(text, "<mlir_module>").snapshot()
