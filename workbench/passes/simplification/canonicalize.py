import itertools
from dataclasses import dataclass

from workbench.analysis.side_effects import is_erasable
from workbench.ir import Function, Op
from workbench.ops.patterns.rules import canonicalizations, folds
from workbench.passes import FunctionPass, Pattern, apply_patterns, pattern, register_pass
from workbench.passes.registry import unknown_name
from workbench.passes.simplification.constant_hoisting import hoist_constants
from workbench.passes.simplification.folding import fold_pattern


@register_pass("canonicalize")
@dataclass(frozen=True)
class Canonicalize(FunctionPass):
    """Fold constants, erase unused ops, and apply TensorFlow's canonicalizations of each op.

    Some of those change how a result is rounded: dividing by a constant becomes multiplying by its reciprocal. Equal
    constants are merged, at the start of their function. `disable-patterns` and `enable-patterns` take names such as
    `fold_constants`. The options after `max-iterations` are accepted for the sake of `tf-opt` command lines and change
    nothing: patterns always apply from the top down.

    Before:
        func.func @main(%x: tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<i32>) {
          %one = "tf.Const"() {value = dense<1.0> : tensor<f32>} : () -> tensor<f32>
          %0 = "tf.Mul"(%x, %one) : (tensor<2x3xf32>, tensor<f32>) -> tensor<2x3xf32>
          %1 = "tf.Size"(%0) : (tensor<2x3xf32>) -> tensor<i32>
          return %0, %1 : tensor<2x3xf32>, tensor<i32>
        }

    After:
        func.func @main(%x: tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<i32>) {
          %size = "tf.Const"() {value = dense<6> : tensor<i32>} : () -> tensor<i32>
          return %x, %size : tensor<2x3xf32>, tensor<i32>
        }
    """

    disable_patterns: tuple[str, ...] = ()
    enable_patterns: tuple[str, ...] = ()
    max_iterations: int = 10
    top_down: bool = True
    max_num_rewrites: int = -1
    region_simplify: str = "normal"
    test_convergence: bool = False
    cse_between_iterations: bool = False

    def run(self, function: Function) -> None:
        patterns = self._chosen([*folding_patterns(), *canonicalizations()])
        rewrite_greedily(function, patterns, self.max_iterations)

    def _chosen(self, patterns: list[Pattern]) -> list[Pattern]:
        names = list(dict.fromkeys(pattern.name for pattern in patterns))
        for name in (*self.disable_patterns, *self.enable_patterns):
            if name not in names:
                raise unknown_name("pattern", name, names)
        enabled = set(self.enable_patterns or names).difference(self.disable_patterns)
        return [pattern for pattern in patterns if pattern.name in enabled]


def rewrite_greedily(function: Function, patterns: list[Pattern], rounds: int = 10) -> None:
    """Hoist constants and apply `patterns` in turns, until nothing changes. Negative `rounds` set no limit."""
    for _ in range(rounds) if rounds >= 0 else itertools.count():
        hoist_constants(function)
        if not apply_patterns(function, patterns):
            break


@pattern()
def erase_unused(op: Op) -> None:
    for result in op.results:  # Quicker than `op.is_used`, and this runs on every op.
        if result.is_used:
            return
    if op.next is not None and is_erasable(op):
        op.erase("nothing uses it, and it has no effect")


def folding_patterns() -> list[Pattern]:
    """Return what MLIR's rewrite driver tries on an op before the patterns of any pass."""
    return [erase_unused, *folds(), fold_pattern()]
