import itertools
from collections import Counter
from collections.abc import Mapping, Sequence

from workbench.dialects.tf import is_constant
from workbench.ir import Block, Builder, Function, Module, Op, Symbol, Value, node_name, types_of
from workbench.ir.symbols import free_symbol
from workbench.ops.rewiring import substitute
from workbench.passes import ModulePass, register_pass
from workbench.passes.control_flow.conversion import GENERATOR_FUNCTIONS, carried_attributes, forwarded_call
from workbench.passes.control_flow.loop_conditions import normalize_loops


@register_pass("tf-region-control-flow-to-functional")
class RegionsToFunctional(ModulePass):
    """Move the regions of If, Case and While into functions, which is how a TensorFlow graph holds them.

    Constants are copied in, and other captured values become operands; a loop passes those through.
    Where the regions of an If or a While only call functions on the same values, these functions are used.

    Before:
        func.func @main(%p: tensor<i1>, %x: tensor<f32>) -> tensor<f32> {
          %0 = "tf.IfRegion"(%p) ({
            %1 = "tf.Neg"(%x) : (tensor<f32>) -> tensor<f32>
            "tf.Yield"(%1) : (tensor<f32>) -> ()
          }, {
            "tf.Yield"(%x) : (tensor<f32>) -> ()
          }) {is_stateless = true} : (tensor<i1>) -> tensor<f32>
          return %0 : tensor<f32>
        }

    After:
        func.func private @tf.IfRegion_else(%x: tensor<f32>) -> tensor<f32> {
          return %x : tensor<f32>
        }
        func.func private @tf.IfRegion_then(%x: tensor<f32>) -> tensor<f32> {
          %0 = "tf.Neg"(%x) : (tensor<f32>) -> tensor<f32>
          return %0 : tensor<f32>
        }
        func.func @main(%p: tensor<i1>, %x: tensor<f32>) -> tensor<f32> {
          %0 = "tf.If"(%p, %x) {then_branch = @tf.IfRegion_then, else_branch = @tf.IfRegion_else, is_stateless = true, _xla_propagate_compile_time_consts = true} : (tensor<i1>, tensor<f32>) -> tensor<f32>
          return %0 : tensor<f32>
        }
    """

    def run(self, module: Module) -> None:
        normalize_loops(module)
        outliner = _Outliner(module)
        converters = {
            "tf.IfRegion": outliner.convert_if,
            "tf.CaseRegion": outliner.convert_case,
            "tf.WhileRegion": outliner.convert_while,
            "tf.GeneratorDatasetRegion": outliner.convert_generator,
        }
        # The order decides the new functions' names, and is TensorFlow's.
        for function in reversed(module.functions):
            for op in function.walk(*converters, post_order=True):
                converters[op.name](op)


class _Outliner:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.name_counts: Counter[str] = Counter()
        self.suffixes = itertools.count()

    def convert_if(self, op: Op) -> None:
        blocks = op.blocks
        first, second = map(forwarded_call, blocks)
        if first and second and first.inputs == second.inputs:
            inputs, symbols = first.inputs, [first.symbol, second.symbol]
        else:
            inputs, stem = _captures(blocks), self.stem(op)
            given = {role: op.get(f"_{role}_func_name") for role in ("then", "else")}
            names = [self.numbered(name) if name else f"{stem}_{role}" for role, name in given.items()]
            symbols = [self.outline(op, block, name, inputs) for block, name in zip(blocks, names, strict=True)]
        # tf.If takes a condition of any type.
        to_bool = op.operands[0].producer("tf.ToBool")
        _replace(op, [(to_bool or op).operands[0], *inputs], {"then_branch": symbols[0], "else_branch": symbols[1]})
        if to_bool and not to_bool.is_used:
            to_bool.erase()

    def convert_case(self, op: Op) -> None:
        blocks = op.blocks
        inputs, stem = _captures(blocks), self.stem(op)
        symbols = [self.outline(op, block, f"{stem}_branch{index}", inputs) for index, block in enumerate(blocks)]
        _replace(op, [*op.operands, *inputs], {"branches": symbols})

    def convert_while(self, op: Op) -> None:
        condition, body = op.blocks
        predicate, *passed_on = condition.terminator.operands
        condition.terminator.operands = [predicate]
        test, step = _sole_callee(condition, through_to_bool=not passed_on), _sole_callee(body)
        captures: list[Value] = []
        if test is None or step is None:
            captures, stem = _captures([condition, body]), self.stem(op)
            body.terminator.operands = [*body.terminator.operands, *captures]
            test = self.outline(op, condition, f"{stem}_cond", captures)
            step = self.outline(op, body, f"{stem}_body", captures)
        _replace(op, [*op.operands, *captures], {"cond": test, "body": step}, captures)

    def convert_generator(self, op: Op) -> None:
        blocks, stem = op.blocks, self.stem(op)
        if len(blocks) != len(GENERATOR_FUNCTIONS) or _captures(blocks):
            raise op.error("cannot become a tf.GeneratorDataset: its regions use values from outside")
        symbols = {
            role: _sole_callee(block) or self.outline(op, block, f"{stem}_{role.removesuffix('_func')}", [])
            for role, block in zip(GENERATOR_FUNCTIONS, blocks, strict=True)
        }
        _replace(op, op.operands, symbols)

    def outline(self, op: Op, block: Block, name: str, captures: Sequence[Value]) -> Symbol:
        substitute(block.walk(), {value: block.add_argument(value.type, op.location) for value in captures})
        last = block.terminator
        last.replace_with(Builder.before(last).op("func.return", last.operands))
        symbol = free_symbol(self.module, name, self.suffixes)
        self.module.body.prepend(Function.from_body(symbol, block, origin=op))
        return Symbol(symbol)

    def stem(self, op: Op) -> str:
        """What the functions of `op` are named after. It is taken only if some function needs it."""
        if op.get("_then_func_name") and op.get("_else_func_name"):
            return ""
        return self.numbered((node_name(op.location) or op.name).partition("@")[0])

    def numbered(self, name: str) -> str:
        count = self.name_counts[name]
        self.name_counts[name] += 1
        return f"{name}{count or ''}"


def _sole_callee(block: Block, *, through_to_bool: bool = False) -> Symbol | None:
    """The function that can stand for `block`, which only calls it on its own arguments."""
    call = forwarded_call(block, through_to_bool=through_to_bool)
    return call.symbol if call and tuple(call.inputs) == block.arguments else None


def _captures(blocks: Sequence[Block]) -> list[Value]:
    """Copy into each block the constants that it uses, and list what the blocks still take from outside."""
    captures: dict[Value, None] = {}
    for block in blocks:
        copies = {}
        for value in block.captured_values():
            if value.op and is_constant(value):
                copies[value] = block.prepend(value.op.clone()).result
            else:
                captures[value] = None
        substitute(block.walk(), copies)
    return list(captures)


def _replace(
    op: Op, operands: Sequence[Value], functions: Mapping[str, object], passed_through: Sequence[Value] = ()
) -> None:
    name = op.name.removesuffix("Region")
    attributes = carried_attributes(op, name) | dict(functions)
    if name != "tf.GeneratorDataset":
        # Constants that were hoisted out of the regions have to reach the functions again when they are compiled.
        attributes["_xla_propagate_compile_time_consts"] = True
    new = Builder.before(op).op(name, operands, op.result_types + types_of(passed_through), attributes)
    op.record_replacement(new)
    op.replace_with(new.results[: len(op.results)])
