from dataclasses import dataclass

from workbench.dialects.tf import held_type, is_resource
from workbench.dialects.tf.variables import ASSIGN, READ
from workbench.ir import Function, Module, Op, Value
from workbench.passes import ModulePass, register_pass
from workbench.passes.resources.lifting import lift_into_entry


@register_pass("tf-promote-resources-to-args")
@dataclass(frozen=True)
class PromoteResourcesToArguments(ModulePass):
    """Make `functions` take their variables' values as arguments, and return the values that they assign.

    Before:
        !handle = tensor<!tf_type.resource<tensor<f32>>>
        func.func @main() {
          %v = "tf.VarHandleOp"() {shared_name = "angle"} : () -> !handle
          %old = "tf.ReadVariableOp"(%v) : (!handle) -> tensor<f32>
          %new = "tf.Sin"(%old) : (tensor<f32>) -> tensor<f32>
          "tf.AssignVariableOp"(%v, %new) : (!handle, tensor<f32>) -> ()
          return
        }

    After:
        func.func @main(%old: tensor<f32> {tf.aliasing_output = 0, tf.resource_name = "angle"}) -> tensor<f32> {
          %new = "tf.Sin"(%old) : (tensor<f32>) -> tensor<f32>
          return %new : tensor<f32>
        }
    """

    functions: tuple[str, ...] = ("main",)

    def run(self, module: Module) -> None:
        for function in filter(None, map(module.lookup, self.functions)):
            if len(function.blocks) != 1 or function.body.terminator.name != "func.return":
                raise function.error("must be a single block that ends in 'return' for its variables to be promoted")
            lift_into_entry(function)
            for argument in function.arguments:
                if is_resource(argument.type):
                    _require_plain_variable(argument, function, f"argument {argument.index}")
            _promote(function, _handles_to_arguments(function))


def _require_plain_variable(handle: Value, holder: Op, role: str) -> None:
    if held_type(handle.type) is None:
        raise holder.error(f"cannot have its {role} promoted: {handle.type} does not say what the variable holds")
    for user in handle.users:
        if user.name not in (READ, ASSIGN) or user.block is not handle.block:
            message = f"cannot have its {role} promoted: {user.name} needs the variable itself"
            raise holder.error(message).note("used here", user)


def _handles_to_arguments(function: Function) -> dict[Value, str]:
    """Replace the handles of each initialized variable by a new argument, and return those with their names."""
    arguments: dict[str, Value] = {}
    for op in function.body.ops:
        if op.name == "tf.VarHandleOp" and op.get("_is_initialized", True):
            _require_plain_variable(op.result, op, "result")
            if (name := op.get("shared_name", "")) not in arguments:
                arguments[name] = function.body.add_argument(op.result.type, op.location)
            op.replace_with(arguments[name], "the variable's value is an argument now")
    function.update_signature()
    return {argument: name for name, argument in arguments.items()}


def _promote(function: Function, names: dict[Value, str]) -> None:
    variables = {argument: argument for argument in function.arguments if is_resource(argument.type)}
    for argument in variables:
        argument.type = held_type(argument.type) or argument.type
    read, written = _forward_values(function, variables)

    returned = list(function.returned)
    outputs = {
        argument: len(returned) + index for index, argument in enumerate(filter(written.__contains__, variables))
    }
    function.body.terminator.operands = [*returned, *(variables[argument] for argument in outputs)]
    function.update_signature()

    unread = {argument.index for argument in names if argument not in read}
    function.annotate_arguments("tf.resource_name", {argument.index: name for argument, name in names.items()})
    function.annotate_arguments("tf.aliasing_output", {argument.index: index for argument, index in outputs.items()})
    output_only = {index: names[argument] for argument, index in outputs.items() if argument.index in unread}
    function.annotate_results("tf.resource_name", output_only)
    function.erase_arguments(unread)


def _forward_values(function: Function, values: dict[Value, Value]) -> tuple[set[Value], set[Value]]:
    """Erase reads and assignments, keeping `values` current. Returns the variables read first, and those written."""
    read: set[Value] = set()
    written: set[Value] = set()
    for op in function.body.ops:
        if op.name not in (READ, ASSIGN) or (variable := op.operands[0]) not in values:
            continue
        if op.name == ASSIGN:
            values[variable] = op.operands[1]
            written.add(variable)
            op.erase("the function returns the variable's last value instead")
        else:
            if variable not in written:
                read.add(variable)
            op.replace_with(values[variable])
    return read, written
