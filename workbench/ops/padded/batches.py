"""Ops that treat each example of a batch by itself, and take padding only there."""

from workbench.ops.interfaces import PerExample
from workbench.ops.padded.rules import by_labels, leading, padding_rule
from workbench.ops.padded.tensors import Padded, Program


@padding_rule(PerExample, only_batches=True)
def per_example(program: Program, *operands: Padded) -> list[Padded]:
    batched = PerExample.cast(program.op).batched
    inputs = [leading(x.rank, index in batched) for index, x in enumerate(operands)]
    return by_labels(program, operands, inputs, [leading(operands[0].rank)] * len(program.op.results))


@padding_rule("FFT IFFT IRFFT RFFT", only_batches=True)
def fourier(program: Program, x: Padded, *length: Padded) -> list[Padded]:
    return by_labels(program, [x, *length], [leading(x.rank, x.rank - 1)], [leading(x.rank, x.rank - 1)])
