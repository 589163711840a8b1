"""MLIR strings are bytes. We hold them as `str`, with bytes that are not UTF-8 as lone surrogates."""

import re

BARE_NAME = re.compile(r"[A-Za-z_][\w$.]*", re.ASCII)

_PLAIN = re.compile(r"[ !#-\[\]-~]*")
_ESCAPED = [chr(byte) if _PLAIN.fullmatch(chr(byte)) else f"\\{byte:02X}" for byte in range(256)]
_ESCAPED[ord("\\")] = "\\\\"

_PLAIN_BYTES = bytes(byte for byte in range(256) if _ESCAPED[byte] == chr(byte))
_LONG = 256
_FEW_KINDS = 16
"""A search for each of this many characters is quicker than a look-up for every character."""

_ESCAPE = re.compile(rb'\\([0-9A-Fa-f]{2}|[nt"\\])')
_NAMED_ESCAPES = {b"n": b"\n", b"t": b"\t", b'"': b'"', b"\\": b"\\"}


def to_bytes(string: str) -> bytes:
    """The bytes of a string attribute, such as a serialized proto."""
    return string.encode("utf-8", "surrogateescape")


def from_bytes(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def quote(string: str) -> str:
    return f'"{escape(string)}"'


def escape(string: str) -> str:
    """The text between two quotes that stands for `string`."""
    if len(string) < _LONG and _PLAIN.fullmatch(string):
        return string
    data = to_bytes(string)
    text, special = data.decode("latin-1"), set(data.translate(None, _PLAIN_BYTES))
    if len(special) > _FEW_KINDS:
        return text.translate(_ESCAPED)
    # Backslashes go first, since the other escapes add some.
    for byte in sorted(special, key=lambda byte: byte != ord("\\")):
        text = text.replace(chr(byte), _ESCAPED[byte])
    return text


def quote_unless_bare(name: str) -> str:
    return name if BARE_NAME.fullmatch(name) else quote(name)


def unescape(body: str) -> str:
    """The string that `body`, the text between two quotes, stands for."""
    if "\\" not in body:
        return body
    return from_bytes(_ESCAPE.sub(_escaped_byte, to_bytes(body)))


def _escaped_byte(escape: re.Match[bytes]) -> bytes:
    return _NAMED_ESCAPES.get(escape[1]) or bytes([int(escape[1], 16)])
