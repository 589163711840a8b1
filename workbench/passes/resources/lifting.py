"""Lifts reads and assignments outward through control flow, innermost first."""

from collections.abc import Iterable

from workbench.dialects.tf import constant, is_resource
from workbench.dialects.tf.variables import ASSIGN, erase_unread_variables
from workbench.ir import Block, Builder, Function, Module, Op, Value, reachable_functions
from workbench.ops.control_flow import Branch, Caller, ControlFlow, Loop, PartitionedCall
from workbench.passes.control_flow.loop_conditions import move_condition_into_body
from workbench.passes.resources.accesses import forward_assignments
from workbench.passes.resources.callees import Copier, functions_of
from workbench.passes.resources.function_lifting import CallLifting, lift_from_control_flow
from workbench.passes.resources.handle_cleanup import HandleCleanup
from workbench.passes.resources.region_lifting import lift_from_regions


class Lifting:
    def __init__(self, module: Module, scopes: Iterable[Op], *, assume_initialized: bool) -> None:
        """Prepare clusters or functions, and the functions that they run, for lifting."""
        self.assume_initialized = assume_initialized
        self.copier = Copier(module)
        self.calls = CallLifting(self.copier)
        self.finished: dict[Function, bool] = {}
        cleanup = HandleCleanup(module, self.copier)
        for scope in scopes:
            cleanup.clean(scope)

    def lift_into(self, block: Block) -> None:
        """Bring into `block` itself the reads and assignments of the control flow in it."""
        true = None
        for op in block.ops:
            if op.name == "tf.VarIsInitializedOp" and self.assume_initialized:
                true = true or constant(Builder.before(op), True)
                op.replace_with(true, "a variable that a cluster uses has been initialized")
            elif op.regions and op.has(ControlFlow):
                for region in op.regions:
                    self.lift_into(region.block)
                if op.has(Loop) and any(op.body.walk(ASSIGN)):
                    move_condition_into_body(op)
                    self.lift_into(op.regions[1].block)
                lift_from_regions(op)
            elif (op.has(Branch) or op.has(Loop) or op.has(PartitionedCall)) and functions_of(op):
                self.merge_repeated_handles(op)
                for function in functions_of(op):
                    self.lift_into_function(function, op)
                if op.has(PartitionedCall):
                    self.calls.lift(op)
                else:
                    lift_from_control_flow(op, self.copier)
        forward_assignments(block)

    def lift_into_function(self, function: Function, caller: Op) -> None:
        if function not in self.finished:
            self.finished[function] = False
            self.lift_into(function.body)
            self.finished[function] = True
        elif not self.finished[function]:
            raise caller.error(f"calls @{function.symbol} recursively, which a device program cannot do")

    def merge_repeated_handles(self, op: Op) -> None:
        """Make functions that get one variable twice use one argument, so that reads see assignments."""
        first: dict[Value, int] = {}
        handles = [(index, value) for index, value in enumerate(Caller.cast(op).inputs) if is_resource(value.type)]
        repeats = {index: first[value] for index, value in handles if first.setdefault(value, index) != index}
        for function in self.copier.own_functions(op) if repeats else ():
            for index, original in repeats.items():
                repeated, kept = function.arguments[index], function.arguments[original]
                repeated.replace_uses(kept, where=lambda user: user.name != "func.return")


def lift_into_entry(function: Function) -> None:
    """Bring into the one block of `function` the reads and assignments of all that it runs."""
    Lifting(Module.around(function), [function], assume_initialized=False).lift_into(function.body)
    for reached in (function, *reachable_functions([function])):
        erase_unread_variables(reached)
