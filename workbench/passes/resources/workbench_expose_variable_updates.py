from workbench.dialects.tf import held_type, is_resource
from workbench.dialects.tf.variables import assign, read, variable_element
from workbench.dialects.tf_device.ops import device_scopes
from workbench.ir import Builder, Module, Op
from workbench.ops.definition import definition
from workbench.ops.interfaces import Forwards, Reads
from workbench.passes import ModulePass, register_pass


@register_pass("workbench-expose-variable-updates")
class ExposeVariableUpdates(ModulePass):
    """Turn the ops on variables that remain in clusters into reads, a pure update and assignments.

    TensorFlow decomposes only some of these ops, and compiles the others with their handles. Here
    `workbench.update` runs the op's kernel on values, so that every variable can be lifted.

    Before:
        !handle = tensor<!tf_type.resource<tensor<4xf32>>>
        func.func @main(%table: !handle, %rows: tensor<2xi32>, %x: tensor<f32>) {
          "tf_device.cluster"() ({
            "tf.ResourceScatterMul"(%table, %rows, %x) : (!handle, tensor<2xi32>, tensor<f32>) -> ()
            tf_device.return
          }) : () -> ()
          return
        }

    After:
        !handle = tensor<!tf_type.resource<tensor<4xf32>>>
        func.func @main(%table: !handle, %rows: tensor<2xi32>, %x: tensor<f32>) {
          "tf_device.cluster"() ({
            %old = "tf.ReadVariableOp"(%table) : (!handle) -> tensor<4xf32>
            %new = "workbench.update"(%old, %rows, %x) {op = "tf.ResourceScatterMul", variables = [0]}
                : (tensor<4xf32>, tensor<2xi32>, tensor<f32>) -> tensor<4xf32>
            "tf.AssignVariableOp"(%table, %new) {validate_shape = false} : (!handle, tensor<4xf32>) -> ()
            tf_device.return
          }) : () -> ()
          return
        }
    """

    def run(self, module: Module) -> None:
        for scope in device_scopes(module):
            for op in scope.walk():
                if _computes_on_variables(op):
                    _expose(op)


def _computes_on_variables(op: Op) -> bool:
    defined = definition(op.name)
    compiles = defined.compute is not None and not defined.host_only
    return compiles and not (defined.forwards or op.has(Forwards)) and any(map(is_resource, op.operand_types))


def _expose(op: Op) -> None:
    builder, operands = Builder.before(op), list(op.operands)
    handles = {index: operand for index, operand in enumerate(operands) if is_resource(operand.type)}
    for index, handle in handles.items():
        held = held_type(handle.type)
        if (element := held.element if held else variable_element(op)) is None:
            raise op.error("needs handles whose types say what the variables hold")
        operands[index] = read(builder, handle, element)
    types = [*op.result_types, *(operands[index].type for index in handles)]
    update = builder.op(
        "workbench.update", operands, types, {**op.attributes, "op": op.name, "variables": list(handles)}
    )
    if not op.has(Reads):
        for handle, value in zip(handles.values(), update.results[len(op.results) :], strict=True):
            assign(builder, handle, value)
    op.record_replacement(update)
    op.replace_with(update.results[: len(op.results)], "it works on values now, so that its variables can be lifted")
