"""The IR's element types, shapes and constants as TensorFlow's `DataType`, `TensorShapeProto` and `TensorProto`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.ir import Shape, Type, parse_type
from workbench.protos.messages import DataType, TensorProto, TensorShapeProto

_NAMES = {
    "i1": "BOOL",
    "f16": "HALF",
    "bf16": "BFLOAT16",
    "f32": "FLOAT",
    "f64": "DOUBLE",
    "complex<f32>": "COMPLEX64",
    "complex<f64>": "COMPLEX128",
    **{f"i{bits}": f"INT{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    **{f"ui{bits}": f"UINT{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    **{f"f8{layout}": f"FLOAT8_{layout}" for layout in ("E5M2", "E4M3FN", "E4M3FNUZ", "E4M3B11FNUZ", "E5M2FNUZ")},
    "f4E2M1FN": "FLOAT4_E2M1FN",
    **{f"!tf_type.{name}": name.upper() for name in ("string", "resource", "variant")},
    **{f"!tf_type.{name}": name.upper() for name in ("qint8", "qint16", "qint32", "quint8", "quint16")},
}
_NUMBERS: dict[str, int] = {text: DataType.Value(f"DT_{name}") for text, name in _NAMES.items()}
_SPELLINGS = {number: text for text, number in _NUMBERS.items()}
_VALUE_FIELDS = {
    "bool": "bool_val",
    "float32": "float_val",
    "float64": "double_val",
    "int64": "int64_val",
    "uint32": "uint32_val",
    "uint64": "uint64_val",
}


def data_type(type_: Type) -> int | None:
    """The `DataType` of a scalar type or of a tensor's elements, or None if TensorFlow has no such type."""
    text = type_.element.text
    if text.startswith("!tf_type."):
        text = text.partition("<")[0]
    if text.startswith("!tf_type.") and text.endswith("ref"):
        name = text.removeprefix("!tf_type.").removesuffix("ref")
        return dict(DataType.items()).get(f"DT_{_NAMES.get(name, name.upper())}_REF")
    return _NUMBERS.get(text.replace("si", "i", 1) if text.startswith("si") else text)


def element_of(number: int) -> Type | None:
    """The element type for a `DataType`, or None if it is invalid or a reference."""
    return parse_type(_SPELLINGS[number]) if number in _SPELLINGS else None


def shape_proto(shape: Shape | None) -> TensorShapeProto:
    if shape is None:
        return TensorShapeProto(unknown_rank=True)
    return TensorShapeProto(dim=[{"size": -1 if size is None else size} for size in shape])


def shape_of(proto: TensorShapeProto) -> Shape | None:
    return None if proto.unknown_rank else tuple(None if dim.size < 0 else dim.size for dim in proto.dim)


def listed_elements(proto: TensorProto, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return the elements that `proto` holds, flat. If they do not fill its shape, the last stands for the rest.

    Raises ValueError if its bytes are no whole number of elements.
    """
    if dtype.kind == "O":
        if proto.tensor_content:
            raise ValueError("its strings are packed")
        return np.array(list(proto.string_val), object)
    if content := proto.tensor_content or proto.float8_val:
        return np.frombuffer(content, dtype)
    if dtype.name in ("float16", "bfloat16"):
        return np.array(proto.half_val, np.int32).astype(np.uint16).view(dtype)
    if dtype.kind == "c":
        parts = np.array(proto.scomplex_val, np.float32) if dtype == np.complex64 else np.array(proto.dcomplex_val)
        return parts.view(dtype)
    if dtype.name in _VALUE_FIELDS:
        return np.array(getattr(proto, _VALUE_FIELDS[dtype.name]), dtype)
    return np.array(proto.int_val, np.int32).astype(dtype)
