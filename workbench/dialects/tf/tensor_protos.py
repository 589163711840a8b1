"""Constants that TensorFlow spells as the text of a `TensorProto`, in hex."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.ir import Opaque, TensorType
from workbench.ir.dense import Encoded

_SPELLING = re.compile(r'(?:#tf(?:_type)?<\s*tensor_proto\s*:|opaque<\s*"tf"\s*,)\s*"0x((?:[0-9A-Fa-f]{2})*+)"\s*>')
_PREFIX = "tftensor$"


def decode_tensor_proto(attribute: Opaque) -> Encoded | None:
    """Return the constant that `attribute` spells; None unless it is an array of the attribute's own type."""
    type_ = attribute.type
    if not (isinstance(type_, TensorType) and Encoded.fits(type_) and (found := _SPELLING.fullmatch(attribute.body))):
        return None
    from workbench import protos
    from workbench.protos.messages import TensorProto
    from workbench.protos.tensors import listed_elements

    text, shape, count = bytes.fromhex(found[1]).decode("latin-1"), type_.static_shape or (), type_.size or 0
    proto = protos.from_text(TensorProto, text.removeprefix(_PREFIX)) if text.startswith(_PREFIX) else None
    if proto is None or proto.dtype != protos.data_type(type_) or protos.shape_of(proto.tensor_shape) != shape:
        return None
    try:
        listed = listed_elements(proto, np.dtype(type_.dtype))
    except ValueError:
        return None
    if len(listed) > count or (proto.tensor_content and len(listed) < count):
        return None
    if not len(listed):
        listed = np.array([b""], object) if listed.dtype == object else np.zeros(1, listed.dtype)
    is_splat = len(listed) == 1 and count > 0

    def decode() -> NDArray[Any]:
        return listed.reshape(()) if is_splat else listed[np.minimum(np.arange(count), len(listed) - 1)].reshape(shape)

    return Encoded(attribute.text, type_, decode, is_splat=is_splat)
