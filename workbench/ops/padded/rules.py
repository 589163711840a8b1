"""The rules that padding adds to the definitions of ops, and a helper for those that only match up axes."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from workbench.dialects.tf import is_string
from workbench.ir import Op
from workbench.ops.arrays import require
from workbench.ops.binding import bind, computing_definition
from workbench.ops.definition import AnyFunction, OpDef, Trait, attach, definition
from workbench.ops.padded.intervals import Interval
from workbench.ops.padded.sizes import Size
from workbench.ops.padded.tensors import CannotPadError, Padded, Program, common_size
from workbench.ops.support import why_host_only

Labels = Sequence[Hashable]
"""A name for each axis of a tensor. None is for an axis that must not be padded."""


@dataclass(frozen=True)
class PaddingRule:
    write_out: Callable[..., Padded | Sequence[Padded]]
    selects: slice | None
    only_batches: bool
    takes_part: bool

    def apply(self, program: Program, operands: Sequence[Padded]) -> list[Padded]:
        binding, parameters = bind(program.op), inspect.signature(self.write_out).parameters.values()
        wanted = {own.name for own in parameters if own.kind is own.KEYWORD_ONLY}
        attributes = {name: value for name, value in binding.attributes.items() if name in wanted}
        results = self.write_out(program, *binding.arguments(operands), **attributes)
        return [results] if isinstance(results, Padded) else list(results)

    def may_cover(self, op: Op) -> bool:
        """Whether the rule applies, as far as the declared types tell, if any size that they lack is padded."""
        shapes = [type_.shape for type_ in op.operand_types]
        return not self.only_batches or all(shape is not None and None not in shape[1:] for shape in shapes)


@dataclass(frozen=True)
class ValueRule:
    """What follows for the values of an op's results from those of its operands, as far as sizes are computed so."""

    interval: Callable[..., Interval] | None = None
    """From the op and an interval for each operand, to one that holds the elements of all results."""
    on_sizes: Callable[..., Size] | None = None
    """The op on one integer of each operand, if it is elementwise."""
    copies: slice | None = None
    """The operands of whose elements the result is made, for an op that lacks the trait `Rearranges`."""
    excess: Callable[..., Size] | None = None
    """For a comparison of two integers, one that is above 0 exactly when it is false."""


_NO_VALUE_RULE = ValueRule()
_by_trait: dict[type[Trait], PaddingRule] = {}


def padding_rule(
    ops: str | type[Trait], *, selects: slice | None = None, only_batches: bool = False, takes_part: bool = False
) -> Callable[[AnyFunction], AnyFunction]:
    """Declare how ops compute when an operand is padded, or a size is run-time data.

    `ops` are names without their `tf.`, or a trait: then the rule serves each op that has it and no rule of its own.

    The function takes the `Program`, the operands like a kernel but each as a `Padded`, and then attributes by name.
    It returns the results with their true sizes. Nothing in an operand's padding may reach an element that counts, or
    make the host's kernels fail, which refuse an index that is out of range and a division by zero.

    selects: the op's own sizes depend on data. These of its results hold elements of its first operand.
    only_batches: the rule takes padding only along the first axis.
    takes_part: the results are parts of the operands, and so are bounded whatever sizes the op is given.
    """

    def register(function: AnyFunction) -> AnyFunction:
        rule = PaddingRule(function, selects, only_batches, takes_part)
        if isinstance(ops, str):
            for name in ops.split():
                attach(f"tf.{name}", rule)
        else:
            _by_trait[ops] = rule
        return function

    return register


@cache
def _load_rules() -> None:
    for module in pkgutil.iter_modules(sys.modules[__package__].__path__):
        importlib.import_module(f"{__package__}.{module.name}")


def rule_for(op: Op) -> PaddingRule | None:
    return rule_of(computing_definition(op))


def rule_of(defined: OpDef) -> PaddingRule | None:
    _load_rules()
    by_trait = (rule for trait, rule in _by_trait.items() if trait in defined.trait_by_class)
    rule: PaddingRule | None = defined.rules.get(PaddingRule) or next(by_trait, None)
    return rule


def value_rule(op: Op) -> ValueRule:
    _load_rules()
    rule: ValueRule = definition(op.name).rules.get(ValueRule, _NO_VALUE_RULE)
    return rule


def is_padded_selection(op: Op) -> bool:
    """Whether the sizes of the op's results depend on its data, and a device computes them with padding."""
    rule = rule_for(op) if why_host_only(op) else None
    return rule is not None and rule.selects is not None and not any(map(is_string, op.operand_types))


def by_labels(
    program: Program, operands: Sequence[Any], inputs: Sequence[Labels], outputs: Sequence[Labels], **attributes: Any
) -> list[Padded]:
    """Compute an op on whole tensors, where axes of one label have one size, and its places are independent.

    The op sums along a label that its first result lacks, so the padding there is made zero. Operands after those
    that `inputs` describe must not be padded.
    """
    found: dict[Hashable, list[Size]] = {}
    for index, x in enumerate(operands):
        labels = inputs[index] if index < len(inputs) else [None] * program.tensor(x).rank
        require(len(labels) == program.tensor(x).rank, f"operand {index} must have rank {len(labels)}")
        for axis, (label, size) in enumerate(zip(labels, program.tensor(x).sizes, strict=True)):
            if label is None and not isinstance(size, int):
                raise CannotPadError(
                    f"cannot take a size known only at run time in dimension {axis} of operand #{index}"
                )
            found.setdefault(label, []).append(size)
    sizes = {label: common_size(own) for label, own in found.items() if label is not None}

    def sized(x: Padded, labels: Labels) -> Padded:
        return x.sized(sizes.get(label, bound) for label, bound in zip(labels, x.bounds, strict=True))

    prepared = [
        sized(program.tensor(x), labels).masked(0, [at for at, label in enumerate(labels) if label not in outputs[0]])
        for x, labels in zip(operands, inputs, strict=False)
    ]
    results = program.again(*prepared, *operands[len(inputs) :], **attributes)
    return [*map(sized, results, outputs), *results[len(outputs) :]]


def leading(rank: int, count: int = 1) -> Labels:
    """Labels for a tensor that may be padded along its first `count` axes only."""
    return [axis if axis < count else None for axis in range(rank)]
