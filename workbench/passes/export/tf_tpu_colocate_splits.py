from workbench.dialects.tf_executor import Island
from workbench.ir import Function
from workbench.passes import FunctionPass, register_pass


@register_pass("tf-tpu-colocate-splits")
class ColocateSplits(FunctionPass):
    """Give a `tf.Split` that is not placed the colocation group of an op that feeds it, so that only parts travel.

    Before:
        func.func @main(%axis: tensor<i32>, %x: tensor<2xf32>) -> tensor<1xf32> {
          %r = tf_executor.graph {
            %y, %0 = tf_executor.island wraps "tf.Neg"(%x) {_class = ["loc:@input"]} : (tensor<2xf32>) -> tensor<2xf32>
            %parts:2, %1 = tf_executor.island wraps "tf.Split"(%axis, %y)
              : (tensor<i32>, tensor<2xf32>) -> (tensor<1xf32>, tensor<1xf32>)
            tf_executor.fetch %parts#1 : tensor<1xf32>
          }
          return %r : tensor<1xf32>
        }

    After:
        func.func @main(%axis: tensor<i32>, %x: tensor<2xf32>) -> tensor<1xf32> {
          %r = tf_executor.graph {
            %y, %0 = tf_executor.island wraps "tf.Neg"(%x) {_class = ["loc:@input"]} : (tensor<2xf32>) -> tensor<2xf32>
            %parts:2, %1 = tf_executor.island wraps "tf.Split"(%axis, %y) {_class = ["loc:@input"]}
              : (tensor<i32>, tensor<2xf32>) -> (tensor<1xf32>, tensor<1xf32>)
            tf_executor.fetch %parts#1 : tensor<1xf32>
          }
          return %r : tensor<1xf32>
        }
    """

    def run(self, function: Function) -> None:
        for split in function.walk("tf.Split"):
            if split.get("device") or "_class" in split:
                continue
            feeders = (value.op.body.first for value in split.operands if isinstance(value.op, Island))
            if feeder := next((op for op in feeders if op and "_class" in op), None):
                split["_class"] = feeder["_class"]
