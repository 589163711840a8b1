from collections.abc import Callable
from dataclasses import dataclass

from workbench.analysis.device_support import STABLEHLO_DIALECTS
from workbench.dialects import tf
from workbench.dialects.stablehlo import converted, struct
from workbench.dialects.tf.constants import CONSTANT_OPS
from workbench.ir import I1, I32, Block, Builder, Function, Module, Op, TensorType, Type, Value
from workbench.ir.dense import spelled_dense
from workbench.ir.inlining import erase_unused_functions
from workbench.ops.containers import ListOp
from workbench.ops.control_flow import Branch, Call, Caller, ControlFlow, If, Loop
from workbench.ops.interfaces import HostTransfer, Reports
from workbench.ops.stores import StoreOp
from workbench.ops.tf.sharding import SHARDING, annotate
from workbench.ops.xla_sampling import decide_sampling
from workbench.passes import ModulePass, expand, register_pass
from workbench.passes.legalization.integer_products import widen_integer_products
from workbench.passes.legalization.precision import apply_precision
from workbench.passes.legalization.quantized_types import store_quantized_as_integers
from workbench.passes.legalization.shape_resolver import resolve_shapes
from workbench.passes.legalization.small_images import pad_small_images
from workbench.passes.legalization.templates import prepare_templates, template

_ALIAS = "tf.aliasing_output"
_NO_DEVICE_TYPE = "INVALID_DEVICE_TYPE"
_PLATFORMS = {"XLA_CPU_JIT": "cpu", "XLA_GPU_JIT": "gpu", "XLA_TPU_JIT": "tpu"}
_PREPARATIONS: dict[str, Callable[[Op], bool]] = {
    "tf-functional-control-flow-to-regions": lambda op: op.has(Caller) and (op.has(Branch) or op.has(Loop)),
    "workbench-flatten-program": lambda op: op.has(Call) or op.has(Reports),
    "workbench-lower-stacks-and-arrays": StoreOp.holds_for,
    "workbench-resolve-shapes,tf-tensor-list-ops-decomposition": ListOp.holds_for,
}
"""What runs first if the function still has such an op."""
_FIRST_CHANNEL = 1 << 20
"""Host transfers number their channels from 1."""


@register_pass("xla-legalize-tf")
@dataclass(frozen=True)
class LegalizeTensorFlow(ModulePass):
    """Replace each tf op of the entry function by the StableHLO of its kernel.

    Arguments need static shapes. Host transfers stay for the next pass. `platform` is `cpu`, `gpu` or `tpu`. Matrix
    products get the precision that the module or `jax.default_matmul_precision` asks for.

    `device-type` is `tf-opt`'s name for the platform, such as `XLA_TPU_JIT`, and overrides it. `use-tf2xla-fallback`,
    `prefer-tf2xla` and `legalize-chlo` are accepted and change nothing: an op has one kernel here, and leaves no CHLO.

    Before:
        func.func @main(%x: tensor<2x3xf32>) -> tensor<*xf32> {
          %order = "tf.Const"() {value = dense<[1, 0]> : tensor<2xi32>} : () -> tensor<2xi32>
          %0 = "tf.Transpose"(%x, %order) : (tensor<2x3xf32>, tensor<2xi32>) -> tensor<*xf32>
          return %0 : tensor<*xf32>
        }

    After:
        func.func @main(%x: tensor<2x3xf32>) -> tensor<3x2xf32> {
          %0 = "stablehlo.transpose"(%x) {permutation = array<i64: 1, 0>} : (tensor<2x3xf32>) -> tensor<3x2xf32>
          return %0 : tensor<3x2xf32>
        }
    """

    platform: str = "cpu"
    device_type: str = _NO_DEVICE_TYPE
    legalize_chlo: bool = True
    use_tf2xla_fallback: bool = False
    prefer_tf2xla: bool = False

    def run(self, module: Module) -> None:
        main = module.entry()
        platform = self._platform(main)
        decide_sampling([main])
        suspects = (*Caller.names(), *Reports.names(), *ListOp.names())
        for pipeline, is_needed_by in _PREPARATIONS.items():
            for step in expand(pipeline) if any(map(is_needed_by, main.walk(*suspects))) else ():
                step.pass_.apply(module)
        resolve_shapes(main)
        store_quantized_as_integers(main)
        ops = list(main.walk())
        prepare_templates(filter(_is_computation, ops), platform)
        # Users come first: they still find tf constants as their operands, and those that they drop are never made.
        for op in reversed(ops):
            if op.regions and op.has(ControlFlow):
                _legalize_control_flow(op)
            elif op.name in CONSTANT_OPS:
                _legalize_constant(op)
            elif op.name == "tf.Yield":
                _legalize_yield(op)
            elif _is_computation(op):
                self._legalize_computation(op, platform)
        if platform == "gpu":
            widen_integer_products(main)
        elif platform == "cpu":
            pad_small_images(main)
        for number, op in enumerate(main.walk("stablehlo.all_reduce"), _FIRST_CHANNEL):
            if "channel_handle" in op:
                op["channel_handle"] = struct("channel_handle", handle=number, type=1)
        _keep_sound_aliases(main)
        erase_unused_functions(main)
        apply_precision(module)

    def _platform(self, main: Function) -> str:
        if self.platform not in _PLATFORMS.values():
            raise main.error(f"cannot be legalized for '{self.platform}'; the platforms are cpu, gpu and tpu")
        if self.device_type not in (_NO_DEVICE_TYPE, *_PLATFORMS):
            raise main.error(f"cannot be legalized for '{self.device_type}'; the types are {', '.join(_PLATFORMS)}")
        return _PLATFORMS.get(self.device_type, self.platform)

    def _legalize_computation(self, op: Op, platform: str) -> None:
        block = template(op, platform)
        if (given := block.terminator.operand_types) != op.result_types:
            raise op.error(f"has a kernel that gives {list(given)}, but a shape rule that says {list(op.result_types)}")
        results = _copy_before(op, block)
        if "_XlaSharding" in op and op.name != "tf.XlaSharding" and len(results) == 1:
            results = [annotate(Builder.before(op), op, results[0])]
        op.replace_with(results)


def _is_computation(op: Op) -> bool:
    is_left_alone = op.dialect in STABLEHLO_DIALECTS or op.name == "func.return" or op.has(HostTransfer)
    return not (is_left_alone or op.name in CONSTANT_OPS)


def _copy_before(op: Op, block: Block) -> list[Value]:
    """Put a copy of `block` before `op`, as ops that come from it, and return its results."""
    values = dict(zip(block.arguments, op.operands, strict=True))
    for original in block.ops_without_terminator:
        copy = original.clone(values)
        for made in (copy, *copy.walk()) if copy.regions else (copy,):
            made.location, made.origins = op.location, (op.id,)
        op.block.insert(copy, before=op)
    return [values[value] for value in block.terminator.operands]


def _legalize_constant(op: Op) -> None:
    if not op.is_used:
        op.erase("its users took its value at compile time")
    elif tf.is_string(op.result.type) or tf.constant_value(op.result) is None:
        raise op.error(f"holds a {op.result.type} that a device cannot: {str(op['value'])[:60]}")
    else:
        value = spelled_dense(op["value"])
        op.replace_with(Builder.before(op).op("stablehlo.constant", [], op.result_types, {"value": value}))


def _legalize_yield(op: Op) -> None:
    builder, values, loop = Builder.before(op), op.operands, op.parent
    if loop is not None and loop.has(Loop) and op.block is loop.body:
        values = (_scalar(builder, values[0], I1),)
    op.replace_with(builder.op("stablehlo.return", values))


def _legalize_control_flow(op: Op) -> None:
    builder, operands = Builder.before(op), op.operands
    if not op.has(Loop):
        operands = (_scalar(builder, operands[0], I1 if op.has(If) else I32),)
    name = "stablehlo.while" if op.has(Loop) else "stablehlo.if" if op.has(If) else "stablehlo.case"
    op.replace_with(builder.op(name, operands, op.result_types, regions=op.regions))


def _scalar(builder: Builder, value: Value, element: Type) -> Value:
    if value.type.rank:
        value = builder.value("stablehlo.reshape", [value], TensorType((), value.type.element))
    return converted(builder, value, element)


def _keep_sound_aliases(main: Function) -> None:
    """An argument can lend its buffer only to one result, of its own type and sharding."""
    results = zip(main.signature.results, main.result_attributes, strict=True)
    free = {index: (type_, attributes.get(SHARDING)) for index, (type_, attributes) in enumerate(results)}
    main.argument_attributes = [
        attributes
        if free.pop(attributes.get(_ALIAS), None) == (type_, attributes.get(SHARDING))
        else attributes.without(_ALIAS)
        for type_, attributes in zip(main.signature.inputs, main.argument_attributes, strict=True)
    ]
