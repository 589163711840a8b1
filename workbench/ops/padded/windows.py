"""Convolutions, pooling and their gradients.

An image whose height or width is padded is put in a frame, which holds what the op's own padding would. Then the op
slides its window over that, with the padding `VALID`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from workbench.ops.arrays import extremes, integers, require
from workbench.ops.binding import bind
from workbench.ops.padded.rules import padding_rule
from workbench.ops.padded.sizes import Size, maximum
from workbench.ops.padded.slicing import filled, placed_at, taken
from workbench.ops.padded.tensors import CannotPadError, Padded, Program, bound_of, common_size
from workbench.ops.windows import dilated, pair_at


@dataclass
class _Frame:
    program: Program
    image: Sequence[Size]
    channels: int
    margins: list[Size]
    """What comes before the image along each axis."""
    bounds: list[int]
    counts: list[Size]
    """How many windows fit along each axis."""
    attributes: dict[str, Any]
    """Those that differ for the op on the frame."""

    @staticmethod
    def of(program: Program, image: Sequence[Size], window: Sequence[Size] | None = None) -> "_Frame":
        """`window` is the shape of a convolution's filters; a pooling op has its own."""
        given, rank = bind(program.op).attributes, len(image)
        channels = 1 if given.get("data_format", "").startswith("NC") else rank - 1
        require(len(given["strides"]) == rank, f"the input must have rank {len(given['strides'])}")
        if not all(isinstance(size, int) for size in (image[channels], *(window or ()))):
            raise CannotPadError("cannot take channels or filters whose sizes are known only at run time")
        frame = _Frame(program, image, channels, [0] * rank, list(map(bound_of, image)), list(image), {})
        spatial = [axis for axis in range(1, rank) if axis != channels]
        for place, axis in enumerate(spatial):
            extent = bound_of(window[place]) if window else int(given["ksize"][axis])
            rate = int((given.get("dilations") or [1] * rank)[axis])
            frame.add_axis(axis, dilated(extent, rate), int(given["strides"][axis]), given)
        if all(isinstance(image[axis], int) for axis in spatial):
            frame.margins, frame.bounds = [0] * rank, list(map(bound_of, image))
        else:
            frame.attributes = {"padding": "VALID"}
            if "explicit_paddings" in given:
                frame.attributes["explicit_paddings"] = ()
        return frame

    def add_axis(self, axis: int, extent: int, stride: int, given: Any) -> None:
        size = self.image[axis]
        if given["padding"] == "SAME":
            count = (size + stride - 1) // stride
            self.margins[axis] = maximum((count - 1) * stride + extent - size, 0) // 2
        else:
            is_explicit = given["padding"] == "EXPLICIT"
            low, high = map(int, pair_at(given["explicit_paddings"], axis)) if is_explicit else (0, 0)
            count, self.margins[axis] = maximum((size + low + high - extent + stride) // stride, 0), low
        self.counts[axis] = count
        self.bounds[axis] = max(bound_of(count) - 1, 0) * stride + extent

    def around(self, x: Padded, fill: Any) -> Padded:
        x = x.sized(self.image).masked(fill)
        if not self.attributes:
            return x
        return placed_at(filled(self.program.tensor(fill, x.element), self.bounds), x.whole, self.margins)

    def image_in(self, framed: Padded) -> Padded:
        if not self.attributes:
            return framed.sized(self.image)
        # The last elements of an image may be in no window, and so beyond the frame.
        x = framed.fitted(bound_of(margin + size) for margin, size in zip(self.margins, self.image, strict=True))
        for axis, (margin, size) in enumerate(zip(self.margins, self.image, strict=True)):
            x = taken(x, axis, margin, size)
        return x.sized(self.image)

    def result(self, y: Padded) -> Padded:
        """`y`, which has a place for each window, with its true sizes."""
        return y.sized(y.sizes[axis] if axis == self.channels else count for axis, count in enumerate(self.counts))

    def incoming(self, dy: Padded) -> Padded:
        """A gradient, with zeros for the windows of the frame that do not count."""
        dy = self.result(dy).masked(0)
        if not self.attributes:
            return dy
        return dy.fitted(bound if axis in (0, self.channels) else max(bound, 1) for axis, bound in enumerate(dy.bounds))

    def again(self, *operands: Any) -> Padded:
        return self.program.again(*operands, **self.attributes)[0]

    def coverage(self, like: Padded) -> Padded:
        """The share of each window that lies in the image."""
        given = self.program.op.attributes.only(["ksize", "strides", "data_format"])
        ones = self.around(filled(self.program.tensor(1, like.element), self.image), 0)
        return self.program.emit("tf.AvgPool" + "3D" * (like.rank == 5), ones, **given, padding="VALID")


def _with_batch_of(dy: Padded, sizes: Sequence[Size]) -> list[Size]:
    require(len(sizes) == dy.rank, f"the input must have rank {dy.rank}")
    return [common_size([sizes[0], dy.sizes[0]]), *sizes[1:]]


@padding_rule("Conv2D Conv3D DepthwiseConv2dNative")
def convolve(program: Program, x: Padded, filters: Padded) -> Padded:
    frame = _Frame.of(program, x.sizes, filters.sizes)
    return frame.result(frame.again(frame.around(x, 0), filters))


@padding_rule("Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput")
def backprop_input(program: Program, shape: Padded, filters: Padded, dy: Padded) -> Padded:
    frame = _Frame.of(program, _with_batch_of(dy, shape.entries), filters.sizes)
    return frame.image_in(frame.again(frame.bounds, filters, frame.incoming(dy)))


@padding_rule("Conv2DBackpropFilter Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropFilter")
def backprop_filter(program: Program, x: Padded, shape: Padded, dy: Padded) -> Padded:
    frame = _Frame.of(program, _with_batch_of(dy, x.sizes), integers(shape.known))
    return frame.again(frame.around(x, 0), shape, frame.incoming(dy))


@padding_rule("MaxPool MaxPool3D")
def max_pool(program: Program, x: Padded) -> Padded:
    frame = _Frame.of(program, x.sizes)
    return frame.result(frame.again(frame.around(x, extremes(x.dtype)[0])))


@padding_rule("MaxPoolGrad MaxPool3DGrad")
def max_pool_grad(program: Program, x: Padded, y: Padded, dy: Padded) -> Padded:
    frame = _Frame.of(program, _with_batch_of(dy, x.sizes))
    return frame.image_in(frame.again(frame.around(x, extremes(x.dtype)[0]), frame.incoming(y), frame.incoming(dy)))


@padding_rule("AvgPool AvgPool3D")
def avg_pool(program: Program, x: Padded) -> Padded:
    frame = _Frame.of(program, x.sizes)
    y = frame.again(frame.around(x, 0))
    return frame.result(program.emit("tf.RealDiv", y, frame.coverage(x)) if frame.attributes else y)


@padding_rule("AvgPoolGrad AvgPool3DGrad")
def avg_pool_grad(program: Program, shape: Padded, dy: Padded) -> Padded:
    frame = _Frame.of(program, _with_batch_of(dy, shape.entries))
    dy = frame.incoming(dy)
    if frame.attributes:
        dy = program.emit("tf.DivNoNan", dy, frame.coverage(dy))
    return frame.image_in(frame.again(frame.bounds, dy))
