"""What a program from a file may do: the one rule, for our kernels and for TensorFlow's.

An op is refused unless it is listed as harmless. Whether TensorFlow calls it stateful says nothing here: `ReadFile`,
`PyFuncStateless` and `DebugIdentity` are not.
"""

import glob
import os
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from workbench.ir import Op, from_bytes, to_bytes

Strings = Sequence[bytes] | None
"""The strings in an attribute or a tensor; None if they cannot be known before the program runs."""

FILE_READERS = {
    **dict.fromkeys(("ReadFile", "Restore", "RestoreSlice", "RestoreV2", "TextLineDataset"), (0,)),
    **dict.fromkeys(("CSVDataset", "CSVDatasetV2", "TFRecordDataset", "TFRecordDatasetV2"), (0,)),
    **dict.fromkeys(("FixedLengthRecordDataset", "FixedLengthRecordDatasetV2"), (0,)),
    **dict.fromkeys(("InitializeTableFromTextFile", "InitializeTableFromTextFileV2"), (1,)),
    "GenerateVocabRemapping": (0, 1),
}
"""For each op that only reads files, the operands that name them."""

DIRECT_CALLS = ("PartitionedCall", "StatefulPartitionedCall", "LegacyCall")
"""The ops that pass their operands, unchanged and in order, to the function `f`."""

_STREAMS = (b"stdout", b"stderr", b"log(info)", b"log(warning)", b"log(error)")
_HARMLESS_IF: dict[str, tuple[str, Callable[[bytes], bool]]] = {
    "PrintV2": ("output_stream", lambda stream: stream in _STREAMS),
    "XlaCustomCall": ("target_name", lambda target: not objection_to_custom_call(from_bytes(target))),
    "XlaCustomCallV2": ("call_target_name", lambda target: not objection_to_custom_call(from_bytes(target))),
    "FixedUnigramCandidateSampler": ("vocab_file", lambda file: not file),
    **dict.fromkeys(
        ("DebugIdentity", "DebugIdentityV2", "DebugIdentityV3", "DebugNanCount", "DebugNumericSummary"),
        ("debug_urls", lambda url: False),
    ),
    **dict.fromkeys(
        ("DecodeProtoV2", "EncodeProto"),
        ("descriptor_source", lambda source: source in (b"", b"local://") or source.startswith(b"bytes://")),
    ),
}
_CACHES = ("CacheDataset", "CacheDatasetV2")

_HARMLESS_TARGETS = frozenset(
    {"Sharding", "SPMDFullToShardShape", "SPMDShardToFullShape", "LayoutConstraint", "annotate_device_placement"}
    | {"ApproxTopK", "PartialReduce", "TopK", "PadToStatic", "SliceToDynamic", "AllocateBuffer", "shape_assertion"}
    | {"Cholesky", "Eigh", "LuDecomposition", "ProductOfElementaryHouseholderReflectors", "Qr", "tpu_custom_call"}
    | {"ResizeBilinear", "ResizeBilinearGrad", "ResizeNearest", "ResizeNearestGrad", "MoveToDevice", "MoveToHost"}
    | {"tf.call_tf_function"}
)
_HARMLESS_TARGET_FAMILIES = (
    *("mhlo.", "chlo.", "stablehlo.", "xla.sdy.", "check.", "lapack_", "blas_", "ducc_", "dynamic_ducc_"),
    *("cusolver_", "cusparse_", "cublas_", "cu_", "hipsolver_", "hipsparse_", "hipblas_", "hip_", "__cudnn$"),
)


def objection_to_op(
    name: str, attribute: Callable[[str], Strings], operand: Callable[[int], Strings], directory: Path | None
) -> str | None:
    """Return why an untrusted program must not run the TensorFlow op `name`, or None if it may.

    name: as in a GraphDef, without `tf.`.
    attribute, operand: give the op's strings by name and by index; an attribute that is not set has none.
    directory: where the program may read files.

    The answer is words that follow the op's name. The caller must also ask about every function that the op names.
    """
    if name in _always_harmless():
        return None
    if name in _HARMLESS_IF:
        key, is_harmless = _HARMLESS_IF[name]
        if (values := attribute(key)) is None:
            return f"has a '{key}' that is not known before it runs"
        outside = next((value for value in values if not is_harmless(value)), None)
        return None if outside is None else f"reaches outside the program through its '{key}', {_shown(outside)}"
    if name in _CACHES:
        return None if operand(1) == [b""] else "may write its cache to a file"
    if name not in FILE_READERS:
        return "is not among the ops known to touch no file, no network and no Python"
    for index in FILE_READERS[name]:
        if (paths := operand(index)) is None:
            return "reads a file whose name is not known before it runs"
        for path in paths:
            # A checkpoint is named by a prefix, or by a pattern.
            matches = glob.iglob(path + b"*") if name.startswith("Restore") else ()  # noqa: PTH207
            if not (_is_inside(path, directory) and all(_is_inside(match, directory) for match in matches)):
                return f"reads {_shown(path)}, which is outside the program's own directory"
    return None


def may_reach_outside(name: str) -> bool:
    """Return whether the op `name`, with its default attributes, may touch a file, the network or Python."""
    return objection_to_op(name, lambda key: [], lambda index: None, None) is not None


def attribute_strings(op: Op, name: str) -> Strings:
    """Return the strings in an attribute of `op`, as `objection_to_op` asks for them."""
    value = op.get(name, ())
    items = value if isinstance(value, tuple) else (value,)
    return [to_bytes(item) for item in items] if all(isinstance(item, str) for item in items) else None


def objection_to_custom_call(target: str) -> str | None:
    """Return why an untrusted program must not make XLA call `target`, or None if it may."""
    if target in _HARMLESS_TARGETS or target.startswith(_HARMLESS_TARGET_FAMILIES):
        return None
    return f"calls {target!r}, which is not among the targets known to touch no file, no network and no Python"


@cache
def _always_harmless() -> frozenset[str]:
    lines = Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").splitlines()
    return frozenset(name for line in lines if not line.startswith("#") for name in line.split())


def _is_inside(path: bytes, directory: Path | None) -> bool:
    """Links are followed. TensorFlow takes a relative path from the working directory, and `://` for a URL."""
    if directory is None or b"://" in path or b"\0" in path:
        return False
    return Path(os.fsdecode(os.path.realpath(path))).is_relative_to(directory)


def _shown(text: bytes) -> str:
    return repr(text[:200].decode(errors="backslashreplace"))
