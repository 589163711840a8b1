from workbench.analysis.side_effects import is_erasable, is_pure
from workbench.dialects.tf.constants import CONSTANT_OPS
from workbench.dialects.tf.facts import traits_of
from workbench.dialects.tf.variables import READ
from workbench.dialects.tf_device import Cluster, Launch
from workbench.ir import Block, Function, Op, erase_all
from workbench.passes import FunctionPass, register_pass

Seen = dict[object, Op]


@register_pass("cse")
class EliminateCommonSubexpressions(FunctionPass):
    """Compute once what is computed twice from the same operands.

    Two reads of a variable are the same if nothing is written between them. An op in a cluster or a launch is not
    replaced by one outside it, which would run on another device.

    Before:
        func.func @main(%x: tensor<f32>, %y: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
          %0 = "tf.Mul"(%x, %y) : (tensor<f32>, tensor<f32>) -> tensor<f32>
          %1 = "tf.Mul"(%y, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
          return %0, %1 : tensor<f32>, tensor<f32>
        }

    After:
        func.func @main(%x: tensor<f32>, %y: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
          %0 = "tf.Mul"(%x, %y) : (tensor<f32>, tensor<f32>) -> tensor<f32>
          return %0, %0 : tensor<f32>, tensor<f32>
        }
    """

    def run(self, function: Function) -> None:
        repeated: list[Op] = []
        for block in function.blocks:
            _find_repeated(block, [], None, repeated)
        erase_all(repeated, "an earlier op computes the same")


def _find_repeated(block: Block, outer: list[Seen], device: Op | None, repeated: list[Op]) -> None:
    computed: Seen = {}
    read: Seen = {}
    for op in block.ops_without_terminator:
        for nested in op.blocks:
            _find_repeated(nested, [*outer, computed], op if isinstance(op, Cluster | Launch) else device, repeated)
        if op.name == READ:
            seen = read
        elif not is_pure(op):
            if read and not is_erasable(op):
                read = {}
            continue
        elif op.regions or not op.results or op.dialect == "tf_executor":
            continue
        else:
            seen = computed
        operands = (
            frozenset(op.operands) if len(op.operands) == 2 and "commutative" in traits_of(op.name) else op.operands
        )
        key = (op.name, op.attributes, operands, op.result_types, None if op.name in CONSTANT_OPS else device)
        first = next((scope[key] for scope in outer if key in scope), None) or seen.setdefault(key, op)
        if first is not op:
            for result, value in zip(op.results, first.results, strict=True):
                result.replace_uses(value)
            repeated.append(op)
