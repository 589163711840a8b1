from workbench.ir import Module
from workbench.passes import ModulePass, register_pass
from workbench.passes.resources.lifting import lift_into_entry


@register_pass("tf-resource-op-lifting-for-main-function")
class LiftResourceOpsIntoMain(ModulePass):
    """Bring the reads and assignments of the control flow and calls in `@main` into its own body.

    Before:
        !handle = tensor<!tf_type.resource<tensor<f32>>>
        func.func @main(%v: !handle, %reset: tensor<i1>, %zero: tensor<f32>) {
          "tf.IfRegion"(%reset) ({
            "tf.AssignVariableOp"(%v, %zero) : (!handle, tensor<f32>) -> ()
            "tf.Yield"() : () -> ()
          }, {
            "tf.Yield"() : () -> ()
          }) {is_stateless = false} : (tensor<i1>) -> ()
          return
        }

    After:
        !handle = tensor<!tf_type.resource<tensor<f32>>>
        func.func @main(%v: !handle, %reset: tensor<i1>, %zero: tensor<f32>) {
          %old = "tf.ReadVariableOp"(%v) : (!handle) -> tensor<f32>
          %new = "tf.IfRegion"(%reset) ({
            "tf.Yield"(%zero) : (tensor<f32>) -> ()
          }, {
            "tf.Yield"(%old) : (tensor<f32>) -> ()
          }) {is_stateless = false} : (tensor<i1>) -> tensor<f32>
          "tf.AssignVariableOp"(%v, %new) {validate_shape = false} : (!handle, tensor<f32>) -> ()
          return
        }
    """

    def run(self, module: Module) -> None:
        main = module.lookup("main")
        if main is None or main.is_declaration:
            return
        if len(main.blocks) > 1:
            raise main.error("must have a single block for its variables to be lifted")
        lift_into_entry(main)
