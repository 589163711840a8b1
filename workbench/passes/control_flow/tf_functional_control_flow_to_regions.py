from collections.abc import Sequence
from dataclasses import dataclass

from workbench.dialects.tf import cast
from workbench.dialects.tf.constants import to_predicate
from workbench.dialects.tf.placement import inherited_attributes
from workbench.ir import Block, Builder, Function, Op, Symbol, Value, callee
from workbench.ops.control_flow import Branch, Caller, If, Loop
from workbench.passes import FunctionPass, register_pass
from workbench.passes.control_flow.conversion import GENERATOR_FUNCTIONS, carried_attributes


@register_pass("tf-functional-control-flow-to-regions")
@dataclass(frozen=True)
class FunctionalToRegions(FunctionPass):
    """Turn If, Case and While into ops whose regions call the same functions, ready to be inlined.

    With `allow-passthrough-args`, a loop's condition yields the loop's values after its predicate, and
    generator datasets get regions too.

    Before:
        func.func private @yes(tensor<f32>) -> tensor<f32>
        func.func private @no(tensor<f32>) -> tensor<f32>
        func.func @main(%p: tensor<i1>, %x: tensor<f32>) -> tensor<f32> {
          %0 = "tf.If"(%p, %x) {then_branch = @yes, else_branch = @no, is_stateless = true} : (tensor<i1>, tensor<f32>) -> tensor<f32>
          return %0 : tensor<f32>
        }

    After:
        func.func private @yes(tensor<f32>) -> tensor<f32>
        func.func private @no(tensor<f32>) -> tensor<f32>
        func.func @main(%p: tensor<i1>, %x: tensor<f32>) -> tensor<f32> {
          %0 = "tf.IfRegion"(%p) ({
            %1 = func.call @yes(%x) : (tensor<f32>) -> tensor<f32>
            "tf.Yield"(%1) : (tensor<f32>) -> ()
          }, {
            %1 = func.call @no(%x) : (tensor<f32>) -> tensor<f32>
            "tf.Yield"(%1) : (tensor<f32>) -> ()
          }) {_then_func_name = "yes", _else_func_name = "no", is_stateless = true} : (tensor<i1>) -> tensor<f32>
          return %0 : tensor<f32>
        }
    """

    allow_passthrough_args: bool = False

    def run(self, function: Function) -> None:
        generators = ["tf.GeneratorDataset"] if self.allow_passthrough_args else []
        for op in function.walk(*Branch.names(), *Loop.names(), *generators):
            if op.regions:
                continue
            name = "tf.WhileRegion" if op.has(Loop) else "tf.IfRegion" if op.has(If) else f"{op.name}Region"
            operands = op.operands
            attributes = carried_attributes(op, name)
            if op.has(Loop):
                blocks = [self._condition(op), _calling_block(op, callee(op, "body"))]
            elif op.name == "tf.GeneratorDataset":
                blocks = [_calling_block(op, callee(op, role)) for role in GENERATOR_FUNCTIONS]
            else:
                branches = Caller.cast(op).callees
                blocks = [_calling_block(op, branch, operands[1:]) for branch in branches]
                operands = operands[:1]
                if op.has(If):
                    operands = (_predicate(op),)
                    attributes |= {"_then_func_name": branches[0].symbol, "_else_func_name": branches[1].symbol}
            op.replace_with(Builder.before(op).op(name, operands, op.result_types, attributes, blocks))

    def _condition(self, loop: Op) -> Block:
        block = _calling_block(loop, callee(loop, "cond"))
        predicate = _predicate(block.terminator)
        block.terminator.operands = [predicate, *(block.arguments if self.allow_passthrough_args else ())]
        return block


def _calling_block(op: Op, function: Function, inputs: Sequence[Value] | None = None) -> Block:
    """A block that yields what `function` makes of `inputs`, or else of the block's own arguments."""
    signature = function.signature
    block = Block(signature.inputs, [op.location] * len(signature.inputs)) if inputs is None else Block()
    builder = Builder.at_end(block, op)
    arguments = [cast(builder, *pair) for pair in zip(inputs or block.arguments, signature.inputs, strict=True)]
    call = builder.op("func.call", arguments, signature.results, {"callee": Symbol(function.symbol)})
    builder.op("tf.Yield", call.results)
    return block


def _predicate(user: Op) -> Value:
    """The first operand of `user` as a scalar boolean, which is computed where `user` runs."""
    return to_predicate(Builder.before(user), user.operands[0], inherited_attributes(user))
