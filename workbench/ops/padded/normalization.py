"""Batch normalization, written out so that its moments leave out the padding."""

from workbench.ops.padded.rules import padding_rule
from workbench.ops.padded.sizes import maximum, product
from workbench.ops.padded.tensors import Padded, Program, aligned


class _Channels:
    """Sums over, and broadcasts along, all axes of an image but that of its channels."""

    def __init__(self, x: Padded, scale: Padded, data_format: str) -> None:
        self.x, self.element = x, scale.element
        self.axis = 1 if data_format.startswith("NC") else x.rank - 1
        self.others = [axis for axis in range(x.rank) if axis != self.axis]
        self.count = product(x.sizes[axis] for axis in self.others)

    def vector(self, values: Padded) -> Padded:
        return values.sized([self.x.sizes[self.axis]])

    def spread(self, values: Padded) -> Padded:
        return self.vector(values).along(self.axis, self.x.rank)

    def sum(self, image: Padded) -> Padded:
        return self.vector(image.sized(self.x.sizes).masked(0, self.others).sum(self.others))

    def mean(self, image: Padded) -> Padded:
        return self.vector(self.sum(image) / self.count)


@padding_rule("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def batch_norm(
    program: Program,
    x: Padded,
    scale: Padded,
    offset: Padded,
    mean: Padded,
    variance: Padded,
    *,
    epsilon: float,
    exponential_avg_factor: float,
    data_format: str,
    is_training: bool,
) -> list[Padded]:
    channels, wide = _Channels(x, scale, data_format), x.cast(scale.element)
    used_mean = channels.mean(wide) if is_training else channels.vector(mean)
    centered = wide - channels.spread(used_mean)
    used_variance = channels.mean(centered * centered) if is_training else channels.vector(variance)
    factor = program.emit("tf.Rsqrt", used_variance + epsilon) * channels.vector(scale)
    y = centered * channels.spread(factor) + channels.spread(offset)
    if is_training:
        new, unbiased = exponential_avg_factor, used_variance * channels.count / maximum(channels.count - 1, 1)
        mean = used_mean if new == 1 else channels.vector(mean) * (1 - new) + used_mean * new
        variance = unbiased if new == 1 else channels.vector(variance) * (1 - new) + unbiased * new
    moments = map(channels.vector, (mean, variance, used_mean, used_variance))
    return [y.cast(x.element).sized(x.sizes), *moments, program.tensor(0, scale.element)][: len(program.op.results)]


@padding_rule("FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3")
def batch_norm_grad(
    program: Program,
    dy: Padded,
    x: Padded,
    scale: Padded,
    mean: Padded,
    variance: Padded,
    *unused: Padded,
    epsilon: float,
    data_format: str,
    is_training: bool,
) -> list[Padded]:
    wide, dy = (own.cast(scale.element) for own in aligned(x, dy))
    channels = _Channels(wide, scale, data_format)
    inverse = program.emit("tf.Rsqrt", channels.vector(variance) + epsilon)
    normalized = (wide - channels.spread(mean)) * channels.spread(inverse)
    d_scale, d_offset = channels.sum(dy * normalized), channels.sum(dy)
    if is_training:
        dy = dy - channels.spread(d_offset / channels.count) - normalized * channels.spread(d_scale / channels.count)
    dx = (dy * channels.spread(channels.vector(scale) * inverse)).cast(x.element).sized(wide.sizes)
    return [dx, d_scale, d_offset, *[program.tensor([], scale.element)] * 2]
