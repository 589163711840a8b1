"""Messages in string attributes, where TensorFlow puts them as bytes or as text."""

from typing import TypeVar

from google.protobuf import text_format
from google.protobuf.message import DecodeError, Message

from workbench.ir import from_bytes, to_bytes

AnyMessage = TypeVar("AnyMessage", bound=Message)


def encode(message: Message) -> str:
    """The binary form, as an attribute's value."""
    return from_bytes(message.SerializeToString(deterministic=True))


def decode(kind: type[AnyMessage], data: str | bytes) -> AnyMessage | None:
    """The message whose binary form is `data`, or None if it is not one."""
    try:
        return kind.FromString(to_bytes(data) if isinstance(data, str) else data)
    except DecodeError:
        return None


def to_text(message: Message) -> str:
    return text_format.MessageToString(message)


def from_text(kind: type[AnyMessage], text: str) -> AnyMessage | None:
    """The message that `text` spells in protobuf's text format, or None if it spells none."""
    try:
        return text_format.Parse(text, kind())
    except (text_format.ParseError, UnicodeError):
        return None


def decode_either(kind: type[AnyMessage], data: str) -> AnyMessage | None:
    """The message in an attribute that may hold either form. Text comes first: it can pass for binary."""
    message = from_text(kind, data) if data.strip() else None
    return decode(kind, data) if message is None else message
