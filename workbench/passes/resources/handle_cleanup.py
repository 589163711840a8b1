"""Makes each handle the only name of its variable, so that the variable's uses are the handle's.

Identities go, and control flow stops passing handles through.
"""

from workbench.dialects.tf import is_resource
from workbench.dialects.tf.variables import ASSIGN, erase_unread_variables
from workbench.dialects.tf_device import Cluster
from workbench.ir import Block, Function, Module, Op, Value, omit, referenced_functions
from workbench.ops.control_flow import Branch, Caller, Loop
from workbench.ops.interfaces import Forwards
from workbench.ops.rewiring import erase_carried, erase_results, erase_unused_yields
from workbench.passes.control_flow.loop_conditions import normalize_loops
from workbench.passes.resources.accesses import needs_exact_type
from workbench.passes.resources.callees import Copier, functions_of


class HandleCleanup:
    def __init__(self, module: Module, copier: Copier) -> None:
        self.copier = copier
        self.cleaned: set[Op] = set()
        self.fixed_signatures = {function for op in module.walk("func.call") for function in referenced_functions(op)}

    def clean(self, scope: Op) -> None:
        """Clean a cluster or a function, and before it the functions that it runs."""
        if scope in self.cleaned or not scope.blocks:
            return
        self.cleaned.add(scope)
        normalize_loops(scope)
        for op in scope.walk(*Forwards.names()):
            if op.name in ("tf.Identity", "tf.IdentityN") or any(map(is_resource, op.result_types)):
                self.bypass(op, scope)
        erase_unread_variables(scope)
        for op in (*scope.walk(post_order=True), scope):
            if op.has(Caller):
                for function in referenced_functions(op):
                    self.clean(function)
            if not op.regions and (op.has(Branch) or op.has(Loop)):
                self.clean_functional(op)
            elif op.has(Branch) or isinstance(op, Cluster):
                _forward_captured_handles(op)
            elif op.has(Loop):
                _forward_loop_handles(op)
        if isinstance(scope, Function) and scope.blocks[-1].terminator.name == "func.return":
            scope.update_signature()

    def bypass(self, op: Op, scope: Op) -> None:
        if len(op.operands) != len(op.results):
            raise op.error("needs as many results as operands")
        for result, operand in zip(op.results, op.operands, strict=True):
            may_retype = is_resource(result.type) and scope not in self.fixed_signatures
            for user, index in result.uses:
                is_free = not needs_exact_type(user) or (may_retype and user.name == "func.return")
                if is_free or operand.type is result.type:
                    user.set_operand(index, operand)
        if not op.is_used:
            for operand in op.operands:
                if operand.op:
                    op.record_replacement(operand.op)
            op.erase("it only passes its operands on")

    def clean_functional(self, op: Op) -> None:
        functions = functions_of(op)
        if not functions:
            return
        is_loop, inputs = op.has(Loop), Caller.cast(op).inputs
        if is_loop:
            _refuse_assignments(op, functions[0].body)
        handles = _handle_results(op)
        for handle in handles:
            sources = {_returned_argument(op, function, handle.index) for function in functions[is_loop:]}
            if len(sources) > 1:
                raise op.error(f"returns different variables from its branches as result {handle.index}")
            if is_loop and sources != {handle.index}:
                raise op.error(f"swaps variables between iterations: result {handle.index} is another argument")
            handle.replace_uses(inputs[sources.pop()])
        if handles:
            functions = self.copier.own_functions(op)
            self.cleaned.update(functions)
            if not is_loop:
                _erase_unused_branch_values(op, functions)


def _handle_results(op: Op) -> list[Value]:
    return [result for result in op.results if is_resource(result.type)]


def _returned_argument(op: Op, function: Function, index: int) -> int:
    returned = function.returned[index]
    if returned.owner is not function.body:
        raise op.error(f"gets a variable from @{function.symbol} as result {index} that it did not pass in")
    return returned.index


def _refuse_assignments(loop: Op, condition: Block) -> None:
    for write in condition.walk(ASSIGN):
        advice = "run tf-functional-control-flow-to-regions and inline first"
        raise loop.error(f"assigns a variable in its condition; {advice}").note("assigned here", write)


def _erase_unused_branch_values(op: Op, branches: list[Function]) -> None:
    unused = [result.index for result in op.results if not result.is_used]
    for branch in branches:
        branch.erase_returned(unused)
    erase_results(op, unused)
    inputs = Caller.cast(op).inputs
    unused = [index for index in range(len(inputs)) if not any(b.arguments[index].is_used for b in branches)]
    for branch in branches:
        branch.erase_arguments(unused)
    Caller.cast(op).inputs = omit(inputs, unused)


def _forward_captured_handles(op: Op) -> None:
    terminators = [region.block.terminator for region in op.regions]
    handles = _handle_results(op)
    for handle in handles:
        first, *others = (terminator.operands[handle.index] for terminator in terminators)
        if any(other is not first for other in others):
            raise op.error(f"yields different variables from its branches as result {handle.index}")
        if not first.is_defined_inside(op):
            handle.replace_uses(first)
    if handles:
        erase_unused_yields(op)


def _forward_loop_handles(loop: Op) -> None:
    condition, body = loop.blocks
    indices = [handle.index for handle in _handle_results(loop)]
    yielded = body.terminator.operands
    for index in indices:
        if yielded[index] not in (body.arguments[index], loop.operands[index]):
            raise loop.error(f"must yield from its body the variable that it takes as operand {index}")
    for index in indices:
        for value in (condition.arguments[index], body.arguments[index], loop.results[index]):
            value.replace_uses(loop.operands[index])
    erase_carried(loop, indices)
