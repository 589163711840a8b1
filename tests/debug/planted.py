"""Passes with a bug in each."""

from dataclasses import dataclass

from workbench.dialects import tf
from workbench.dialects.tf_device import Replicate
from workbench.dialects.tf_executor import Island
from workbench.ir import BF16, Builder, Dense, TensorType
from workbench.passes import FunctionPass


@dataclass(frozen=True)
class SwapOperands(FunctionPass):
    def run(self, function):
        for op in function.walk("tf.Sub"):
            op.operands = op.operands[::-1]


class DropWrite(FunctionPass):
    def run(self, function):
        for op in function.walk("tf.AssignVariableOp"):
            op.erase()


class DropControlEdge(FunctionPass):
    def run(self, function):
        for island in function.walk(Island):
            if any(island.walk("tf.ReadVariableOp")):
                island.operands = []


class WrongReplica(FunctionPass):
    def run(self, function):
        for replicate in function.walk(Replicate):
            replicate.set_operand(1, replicate.operands[0])


class SwapBranches(FunctionPass):
    def run(self, function):
        for op in function.walk("tf.If"):
            op.update({"then_branch": op["else_branch"], "else_branch": op["then_branch"]})


class LossyCast(FunctionPass):
    def run(self, function):
        for op in function.walk("tf.Tanh"):
            builder, x = Builder.before(op), op.operands[0]
            op.set_operand(0, tf.cast(builder, tf.cast(builder, x, TensorType(x.type.shape, BF16)), x.type))


class SplitGroups(FunctionPass):
    def run(self, function):
        for op in function.walk("tf.CrossReplicaSum"):
            op.set_operand(1, tf.constant(Builder.before(op), Dense([[0], [1]]).array.astype("int32")))


class WrongRewrite(FunctionPass):
    def run(self, function):
        for op in function.walk("tf.Tanh"):
            op.replace_with(Builder.before(op).op("tf.Sigmoid", op.operands, op.result_types))


class ReadTooEarly(FunctionPass):
    def run(self, function):
        for op in function.body.ops:
            if op.name == "tf.ReadVariableOp":
                function.body.prepend(op)


class Crash(FunctionPass):
    def run(self, function):
        for op in function.walk("tf.Sub"):
            op["seen"] = True
            _ = op.operands[2]


class UseBeforeDefinition(FunctionPass):
    def run(self, function):
        for op in function.walk("tf.Sub"):
            function.body.prepend(op)
