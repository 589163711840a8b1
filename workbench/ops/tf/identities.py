"""Constants, and ops that hand on their operands."""

from typing import Any

import numpy as np

from workbench.ir import Op, Shape, Type, shapes_agree
from workbench.ops.arrays import Array, Library, require
from workbench.ops.binding import UPDATE
from workbench.ops.definition import kernel
from workbench.ops.interfaces import Checks, Elementwise, Forwards, MustExecute
from workbench.ops.list_constants import decode_list
from workbench.ops.partial import Partial
from workbench.ops.shape_rules import like_each, like_first, merge, scalars, spell_shape, unchanged
from workbench.ops.xla_sampling import SamplesOtherwiseUnderXla


def _constant(*, value: Any, results: tuple[Type, ...]) -> Partial | None:
    return Partial.of(results[0], value) if isinstance(value, np.ndarray) else None


@kernel("tf.Const", "arith.constant", shape=_constant, forwards=True)
def constant(*, value: Any) -> Any:
    if isinstance(value, np.ndarray | int | float):
        return value
    require(
        "elided" not in repr(value),
        "its value was elided when the module was printed; dump the module again with its large constants",
    )
    found = decode_list(repr(value))
    require(found, f"its value is in a form that cannot be read: {repr(value)[:60]}")
    return found


@kernel(
    "tf.Identity",
    "tf.Snapshot",
    "tf.StopGradient",
    "tf.PreventGradient",
    shape=like_first,
    forwards=True,
    traits=[Forwards()],
)
@kernel(
    "tf.RefIdentity",
    "tf.DeepCopy",
    "tf._EagerConst",
    "tf.DebugGradientIdentity",
    "tf.DebugIdentity",
    "tf.PlaceholderWithDefault",
    "tf.XlaClusterOutput",
    "tf.XlaRemoveDynamicDimensionSize",
    "tf.XlaSetBound",
    "tf.CopyToMesh",
    "tf.CopyToMeshGrad",
    "tf.Relayout",
    shape=like_first,
    forwards=True,
)
@kernel("tf.GuaranteeConst", shape=unchanged, forwards=True)
def identity(x: Any, *hints: Any) -> Any:
    return x


@kernel("tf.IdentityN", shape=like_each, forwards=True, traits=[Forwards()])
@kernel("tf._ArrayToList", "tf._ListToArray", shape=like_each, forwards=True)
def identity_n(inputs: list[Any]) -> list[Any]:
    return inputs


@kernel("tf.NoOp", "tf.ControlTrigger", forwards=True)
def no_op() -> None:
    return None


@kernel("tf.DeviceIndex", shape=scalars, forwards=True, traits=[SamplesOtherwiseUnderXla()])
def device_index(*, device_names: tuple[str, ...], _xla_sampling: bool = False) -> int:
    """The place of the CPU among the names, or else their number. What TensorFlow compiles is on none of them."""
    return device_names.index("CPU") if "CPU" in device_names and not _xla_sampling else len(device_names)


def _ensured_shape(x: Partial, *, shape: Shape | None) -> Shape | None:
    return merge(x.shape, shape)


@kernel("tf.EnsureShape", shape=_ensured_shape, forwards=True)
def ensure_shape(x: Any, *, shape: Shape | None) -> Any:
    require(shapes_agree(np.shape(x), shape), f"the shape is not the expected {spell_shape(shape)}")
    return x


@kernel(
    "tf.CheckNumerics",
    "tf.CheckNumericsV2",
    shape=like_first,
    traits=[Elementwise(is_partial=True), Checks(), MustExecute()],
)
def check_numerics(x: Array, *, message: str, xp: Library) -> Array:
    if xp is np:  # XLA cannot fail, and passes the tensor on.
        found = [name for name, test in (("Inf", np.isinf), ("NaN", np.isnan)) if test(x).any()]
        require(not found, f"{message}: the tensor has {' and '.join(found)} values")
    return x


@kernel("tf.Placeholder", "tf.PlaceholderV2", host_only="stands for an input, which the host feeds")
def placeholder() -> None:
    raise ValueError("a placeholder has no value; make it an argument of the entry function")


@kernel(UPDATE)
def update(*operands: Any, op: Op, results: tuple[Type, ...]) -> None:
    """Never called: binding puts the kernel of the wrapped op in its place."""
    raise ValueError("it cannot wrap itself")
