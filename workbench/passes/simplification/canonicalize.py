from dataclasses import dataclass

from workbench.ir import Module
from workbench.passes import ModulePass, Pattern, apply_patterns, register_pass
from workbench.passes.registry import unknown_name
from workbench.passes.simplification.patterns import (
    arithmetic,
    branches,
    constants,
    dead_code,
    layout,
    lists,
    loops,
    wrappers,
)


@register_pass("canonicalize")
@dataclass(frozen=True)
class Canonicalize(ModulePass):
    """Fold constants, erase unused ops, and simplify what can be simplified without changing a bit of any result.

    Equal constants are merged, at the start of their function. `disable-patterns` and `enable-patterns` take names
    such as `fold_constants`. The other options are accepted for the sake of `tf-opt` command lines and change
    nothing: patterns always apply from the top down, until none matches.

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
    top_down: bool = True
    max_iterations: int = 10
    max_num_rewrites: int = -1
    region_simplify: str = "normal"
    test_convergence: bool = False
    cse_between_iterations: bool = False

    def run(self, module: Module) -> None:
        patterns = self._chosen(all_patterns())
        for function in module.functions:
            constants.gather_constants(function)
            apply_patterns(function, patterns)
            constants.gather_constants(function)

    def _chosen(self, patterns: list[Pattern]) -> list[Pattern]:
        names = [pattern.name for pattern in patterns]
        for name in (*self.disable_patterns, *self.enable_patterns):
            if name not in names:
                raise unknown_name("pattern", name, names)
        enabled = set(self.enable_patterns or names).difference(self.disable_patterns)
        return [pattern for pattern in patterns if pattern.name in enabled]


def all_patterns() -> list[Pattern]:
    topics = (constants, arithmetic, layout, lists, branches, loops, wrappers)
    return [*dead_code.PATTERNS, constants.fold_pattern(), *(pattern for topic in topics for pattern in topic.PATTERNS)]
