"""MLIR strings are bytes. We hold them as `str`, with bytes that are not UTF-8 as lone surrogates."""

import re

BARE_NAME = re.compile(r"[A-Za-z_][\w$.]*", re.ASCII)

_PLAIN = re.compile(r"[ !#-\[\]-~]*")
_ESCAPED = [chr(byte) if _PLAIN.fullmatch(chr(byte)) else f"\\{byte:02X}" for byte in range(256)]
_ESCAPED[ord("\\")] = "\\\\"

_ESCAPE = re.compile(rb'\\([0-9A-Fa-f]{2}|[nt"\\])')
_NAMED_ESCAPES = {b"n": b"\n", b"t": b"\t", b'"': b'"', b"\\": b"\\"}


def to_bytes(string: str) -> bytes:
    """The bytes of a string attribute, such as a serialized proto."""
    return string.encode("utf-8", "surrogateescape")


def from_bytes(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def quote(string: str) -> str:
    if _PLAIN.fullmatch(string):
        return f'"{string}"'
    return '"' + to_bytes(string).decode("latin-1").translate(_ESCAPED) + '"'


def quote_unless_bare(name: str) -> str:
    return name if BARE_NAME.fullmatch(name) else quote(name)


def unescape(body: str) -> str:
    """The string that `body`, the text between two quotes, stands for."""
    if "\\" not in body:
        return body
    return from_bytes(_ESCAPE.sub(_escaped_byte, to_bytes(body)))


def _escaped_byte(escape: re.Match[bytes]) -> bytes:
    return _NAMED_ESCAPES.get(escape[1]) or bytes([int(escape[1], 16)])
