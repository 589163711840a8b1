"""Matrix products and einsum. Padding that is summed over is made zero in all factors, since 0 times NaN is NaN."""

from collections.abc import Hashable, Sequence

from workbench.ops.arrays import require
from workbench.ops.padded.rules import by_labels, leading, padding_rule
from workbench.ops.padded.tensors import Padded, Program, broadcast_sizes


@padding_rule("MatMul SparseMatMul")
def matmul(program: Program, a: Padded, b: Padded, *, transpose_a: bool, transpose_b: bool) -> list[Padded]:
    return by_labels(program, [a, b], ["ki" if transpose_a else "ik", "jk" if transpose_b else "kj"], ["ij"])


@padding_rule("BatchMatMul BatchMatMulV2 BatchMatMulV3")
def batch_matmul(program: Program, x: Padded, y: Padded, *, adj_x: bool, adj_y: bool) -> list[Padded]:
    return _contracted(program, [x, y], f"...{'ki' if adj_x else 'ik'},...{'jk' if adj_y else 'kj'}->...ij")


@padding_rule("Einsum")
def einsum(program: Program, inputs: list[Padded], *, equation: str) -> list[Padded]:
    return _contracted(program, inputs, equation)


@padding_rule("XlaEinsum")
def xla_einsum(program: Program, a: Padded, b: Padded, *, equation: str) -> list[Padded]:
    return _contracted(program, [a, b], equation)


@padding_rule("Cross")
def cross(program: Program, a: Padded, b: Padded) -> list[Padded]:
    labels = leading(a.rank, a.rank - 1)
    return by_labels(program, [a, b], [labels, labels], [labels])


def _contracted(program: Program, factors: Sequence[Padded], equation: str) -> list[Padded]:
    terms, output = equation.replace(" ", "").split("->")
    parts = [term.partition("...") for term in terms.split(",")]
    spans = [slice(len(front), x.rank - len(back)) for x, (front, _, back) in zip(factors, parts, strict=True)]
    require(all(span.start <= span.stop for span in spans), "an operand has too few dimensions")
    batch = broadcast_sizes(*[x.sizes[span] for x, span in zip(factors, spans, strict=True)])
    operands, labels = [], []
    for x, span, (front, _, back) in zip(factors, spans, parts, strict=True):
        first = len(batch) - (span.stop - span.start)
        operands.append(x := x.stretched((*x.sizes[: span.start], *batch[first:], *x.sizes[span.stop :])))
        shared: list[Hashable] = [None if size == 1 else at for at, size in enumerate(x.sizes[span], first)]
        labels.append([*front, *shared, *back])
    front, dots, back = output.partition("...")
    return by_labels(program, operands, labels, [[*front, *range(len(batch) if dots else 0), *back]])
