"""Tensor lists that TensorFlow has folded into constants, which it spells as a TensorProto's text, in hex."""

import re
from collections.abc import Iterator

from workbench.ops.arrays import require
from workbench.ops.handles import TensorList

_CONTENT = re.compile(r'dtype: DT_VARIANT tensor_shape \{\s*\} tensor_content: "(.*)"', re.DOTALL)
_TYPE_NAME = b"\n\x16tensorflow::TensorList\x12"


def decode_list(attribute: str) -> TensorList | None:
    """The list in a `#tf_type<tensor_proto : "0x...">`, or None if it holds something else."""
    from google.protobuf import text_encoding

    from workbench import protos

    digits = re.search(r'"0x(\w+)"', attribute)
    content = digits and _CONTENT.search(bytes.fromhex(digits[1]).decode("latin-1"))
    _, is_list, rest = text_encoding.CUnescape(content[1] if content else "").partition(_TYPE_NAME)
    if not is_list:
        return None
    data = iter(rest)
    size = _varint(data)
    data = iter(metadata := bytes(data))
    require(len(metadata) == size, "its value is a tensor list with items, which cannot be read")
    unset = [_varint(data) for _ in range(_varint(data))]
    element, capacity = protos.element_of(_varint(data)), _varint(data)
    shape = protos.shape_of(protos.TensorShapeProto.FromString(bytes(data)))
    return TensorList(
        (None,) * len(unset), element.dtype if element else None, shape, capacity if capacity < 2**63 else None
    )


def _varint(data: Iterator[int]) -> int:
    value = 0
    for position, byte in enumerate(data):
        value |= (byte & 0x7F) << (7 * position)
        if byte < 0x80:
            break
    return value
