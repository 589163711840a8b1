from collections.abc import Sequence

from workbench.dialects import tf
from workbench.dialects.tf.constants import PREDICATE
from workbench.dialects.tf.replication import DEVICE_TYPE
from workbench.ir import Block, Builder, Function, Op, Symbol, TensorType, Type, Value, callee, types_of
from workbench.passes import FunctionPass, register_pass

_CONTROL_FLOW = {"is_stateless": False, "_lower_using_switch_merge": True}


@register_pass("tf-decompose-reduce-dataset")
class DecomposeReduceDataset(FunctionPass):
    """Turn a `tf.ReduceDataset` that is marked for compilation into a loop over an iterator.

    The host takes the elements, and only the call of the reducing function keeps the mark.

    Before:
        func.func @main(%data: tensor<!tf_type.variant>, %zero: tensor<f32>) -> tensor<f32> {
          %0 = "tf.ReduceDataset"(%data, %zero) {Targuments = [], Tstate = [f32], _xla_compile_device_type = "TPU", f = @add, output_shapes = [#tf_type.shape<>], output_types = [f32]} : (tensor<!tf_type.variant>, tensor<f32>) -> tensor<f32>
          return %0 : tensor<f32>
        }
        func.func private @add(tensor<f32>, tensor<4xf32>) -> tensor<f32>

    After:
        func.func @main(%data: tensor<!tf_type.variant>, %zero: tensor<f32>) -> tensor<f32> {
          %iterator = "tf.AnonymousIteratorV3"() {output_shapes = [#tf_type.shape<4>], output_types = [f32]} : () -> tensor<!tf_type.resource>
          "tf.MakeIterator"(%data, %iterator) : (tensor<!tf_type.variant>, tensor<!tf_type.resource>) -> ()
          %true = "tf.Const"() {value = dense<true> : tensor<i1>} : () -> tensor<i1>
          %0:2 = "tf.WhileRegion"(%true, %zero) ({
          ^bb0(%more: tensor<i1>, %sum: tensor<f32>):
            "tf.Yield"(%more) : (tensor<i1>) -> ()
          }, {
          ^bb0(%more: tensor<i1>, %sum: tensor<f32>):
            %next = "tf.IteratorGetNextAsOptional"(%iterator) {output_shapes = [#tf_type.shape<4>], output_types = [f32]} : (tensor<!tf_type.resource>) -> tensor<!tf_type.variant>
            %found = "tf.OptionalHasValue"(%next) : (tensor<!tf_type.variant>) -> tensor<i1>
            %new = "tf.IfRegion"(%found) ({
              %element = "tf.OptionalGetValue"(%next) : (tensor<!tf_type.variant>) -> tensor<4xf32>
              %added = func.call @add(%sum, %element) {_xla_compile_device_type = "TPU"} : (tensor<f32>, tensor<4xf32>) -> tensor<f32>
              "tf.Yield"(%added) : (tensor<f32>) -> ()
            }, {
              "tf.Yield"(%sum) : (tensor<f32>) -> ()
            }) {_lower_using_switch_merge = true, is_stateless = false} : (tensor<i1>) -> tensor<f32>
            "tf.Yield"(%found, %new) : (tensor<i1>, tensor<f32>) -> ()
          }) {_lower_using_switch_merge = true, is_stateless = false, parallel_iterations = 10} : (tensor<i1>, tensor<f32>) -> (tensor<i1>, tensor<f32>)
          return %0#1 : tensor<f32>
        }
        func.func private @add(tensor<f32>, tensor<4xf32>) -> tensor<f32>
    """

    def run(self, function: Function) -> None:
        for op in function.walk("tf.ReduceDataset"):
            if DEVICE_TYPE in op:
                _decompose(op)


def _decompose(op: Op) -> None:
    dataset, *carried = op.operands
    states, inputs = len(op.results), callee(op, "f").signature.inputs
    if len(carried) < states:
        raise op.error(f"has {states} results, but is given only {len(carried)} initial values")
    if len(inputs) <= len(carried):
        raise op.error(f"has a function of {len(inputs)} arguments, which leaves none for the dataset's elements")
    element = inputs[states : states + len(inputs) - len(carried)]
    builder, handle = Builder.before(op), TensorType((), tf.RESOURCE)
    iterator = builder.value("tf.AnonymousIteratorV3", [], handle, _structure(element))
    builder.op("tf.MakeIterator", [dataset, iterator])

    operands = [tf.constant(builder, True), *carried]
    types = types_of(operands)
    condition, body = Block(types, [op.location] * len(types)), Block(types, [op.location] * len(types))
    _yield(condition, op, condition.arguments[:1])
    _fill_body(body, op, iterator, element)
    loop = builder.op(
        "tf.WhileRegion", operands, types, {**_CONTROL_FLOW, "parallel_iterations": 10}, [condition, body]
    )
    op.replace_with(loop.results[1 : 1 + states], "only its function can be compiled, so the host runs the loop")


def _fill_body(body: Block, op: Op, iterator: Value, element: Sequence[Type]) -> None:
    state, captured = body.arguments[1 : 1 + len(op.results)], body.arguments[1 + len(op.results) :]
    builder = Builder.at_end(body, op)
    optional = builder.value(
        "tf.IteratorGetNextAsOptional", [iterator], TensorType((), tf.VARIANT), _structure(element)
    )
    has_value = builder.value("tf.OptionalHasValue", [optional], PREDICATE)

    reduce, keep, function = Block(), Block(), callee(op, "f")
    inner = Builder.at_end(reduce, op)
    parts = inner.op("tf.OptionalGetValue", [optional], element).results
    given = zip([*state, *parts, *captured], function.signature.inputs, strict=True)
    arguments = [tf.cast(inner, value, type_) for value, type_ in given]
    attributes = {"callee": Symbol(function.symbol), **op.attributes.only([DEVICE_TYPE, "device"])}
    _yield(reduce, op, inner.op("func.call", arguments, function.signature.results, attributes).results)
    _yield(keep, op, state)

    choice = builder.op("tf.IfRegion", [has_value], types_of(state), _CONTROL_FLOW, [reduce, keep])
    _yield(body, op, [has_value, *choice.results, *captured])


def _structure(element: Sequence[Type]) -> dict[str, object]:
    return {
        "output_shapes": tuple(tf.ShapeAttribute(part.shape) for part in element),
        "output_types": tuple(part.element for part in element),
    }


def _yield(block: Block, origin: Op, values: Sequence[Value]) -> None:
    Builder.at_end(block, origin).op("tf.Yield", values)
