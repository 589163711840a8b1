"""The table of ops that the runtime evaluates itself. Every other op has a kernel, ours or TensorFlow's."""

from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any, TypeVar

from workbench.ir import Op
from workbench.ops.definition import Trait, definition
from workbench.ops.evaluate import evaluate
from workbench.runtime.job_effects import in_our_kernel, in_tensorflows_kernel
from workbench.runtime.scopes import Kernel, Scope
from workbench.runtime.tensorflow_kernels import BorrowedKernels, needs_tensorflow

Values = Sequence[Any]
Rule = Callable[[Op, Values, Scope], Any]
"""From an op and its operands' values to its results' values. A rule that may have to wait is `async`."""

AnyRule = TypeVar("AnyRule", bound=Rule)

_rules: dict[str | type[Trait], Rule] = {}


class PerCore(tuple[Any, ...]):
    """What a value is on each core of a replica, under manual sharding."""

    __slots__ = ()


def rule(*subjects: str | type[Trait]) -> Callable[[AnyRule], AnyRule]:
    """Make a function the rule for ops of these names, for those that declare these traits, or for these dialects."""

    def register(function: AnyRule) -> AnyRule:
        _rules.update(dict.fromkeys(subjects, function))
        return function

    return register


def find_rule(op: Op) -> Rule | None:
    return rule_named(op.name)


def rule_named(name: str) -> Rule | None:
    """Return the rule for the ops called `name`: their own, or else that of a trait, or else that of their dialect."""
    subjects: list[str | type] = [name, *definition(name).trait_by_class, name.partition(".")[0]]
    return next((_rules[subject] for subject in subjects if subject in _rules), None)


def call_kernel(op: Op, operands: Values, scope: Scope) -> Values:
    if scope.run.has_split_values and (split := [value for value in operands if isinstance(value, PerCore)]):
        by_core = zip(
            *(value if isinstance(value, PerCore) else [value] * len(split[0]) for value in operands), strict=True
        )
        return [PerCore(values) for values in zip(*(call_kernel(op, own, scope) for own in by_core), strict=True)]
    start = perf_counter()
    kernel: Kernel
    if is_borrowed := needs_tensorflow(op, operands):
        kernel = partial(scope.run.part(BorrowedKernels).evaluate, op)
    else:
        kernel = partial(evaluate, op, context=scope.run.context)
    if scope.run.peers:
        kernel = partial(in_tensorflows_kernel if is_borrowed else in_our_kernel, op, scope, kernel)
    results = scope.compute(op, scope.variables_for(op, operands), kernel)
    scope.record(op, start, f"{op.name} (TensorFlow's kernel)" if is_borrowed else None)
    return results
