from collections.abc import Mapping, Sequence

from workbench.dialects.tf import cast, is_variant
from workbench.dialects.tf_device import Cluster, Launch
from workbench.ir import Block, Builder, Function, Module, Op, Value, callee, referenced_functions, symbol_users
from workbench.ir.symbols import add_private_copy
from workbench.ops.containers import Itemwise, ListOp
from workbench.ops.control_flow import Call, Caller, ControlFlow, Loop
from workbench.ops.interfaces import Forwards
from workbench.ops.list_buffers import Buffer, Layout
from workbench.passes import ModulePass, register_pass
from workbench.passes.control_flow.loop_conditions import normalize_loops

Layouts = Mapping[int, Layout]
"""Which of some values are lists, by index. Their sizes follow the values, in the same order."""


@register_pass("tf-tensor-list-ops-decomposition")
class DecomposeTensorLists(ModulePass):
    """Replace each tensor list by a tensor with a row for each item, and a count of the rows in use.

    XLA allocates in advance, so a list needs a constant size or limit, and items of one static shape.
    A list that could outgrow its size is an error.

    Before:
        func.func @main(%x: tensor<4x2xf32>, %shape: tensor<1xi32>) -> tensor<i32> {
          %list = "tf.TensorListFromTensor"(%x, %shape) : (tensor<4x2xf32>, tensor<1xi32>) -> tensor<!tf_type.variant>
          %length = "tf.TensorListLength"(%list) : (tensor<!tf_type.variant>) -> tensor<i32>
          return %length : tensor<i32>
        }

    After:
        func.func @main(%x: tensor<4x2xf32>, %shape: tensor<1xi32>) -> tensor<i32> {
          %rows = "tf.Identity"(%x) : (tensor<4x2xf32>) -> tensor<4x2xf32>
          %size = "tf.Const"() {value = dense<4> : tensor<1xi32>} : () -> tensor<1xi32>
          %length = "tf.Const"() {value = dense<4> : tensor<i32>} : () -> tensor<i32>
          return %length : tensor<i32>
        }
    """

    def run(self, module: Module) -> None:
        if not any(ListOp.within(module)):
            return
        normalize_loops(module)
        decomposer, users = _Decomposer(module), symbol_users(module)
        for function in module.functions:
            if "tf.entry_function" in function or (function.is_public and function.symbol not in users):
                decomposer.standalone(function)
        for op, values in decomposer.stacked:
            op.replace_with(values)


class _Decomposer:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.buffers: dict[Value, Buffer] = {}
        """By their rows, which take the place of each list in its users."""
        self.stacked: list[tuple[Op, list[Value]]] = []
        """Replaced last: until then, rows that an op uses as a plain tensor would be taken for a list."""
        self.originals: dict[Function, Function] = {}
        """What functions were before they were changed, for a user with lists of other sizes."""
        self.variants: dict[object, tuple[Function, Layouts] | None] = {}

    def layouts(self, values: Sequence[Value]) -> Layouts:
        return {index: self.buffers[value].layout for index, value in enumerate(values) if value in self.buffers}

    def with_sizes(self, values: Sequence[Value]) -> list[Value]:
        return [*values, *(self.buffers[value].size for value in values if value in self.buffers)]

    def become_buffers(self, holder: Op | Block, layouts: Layouts) -> None:
        """Retype results or arguments, and add one for each size."""
        for index, layout in layouts.items():
            if isinstance(holder, Op):
                rows, size = holder.results[index], holder.add_result(layout.size_type)
            else:
                rows = holder.arguments[index]
                size = holder.add_argument(layout.size_type, rows.location)
            rows.type = layout.type
            self.buffers[rows] = Buffer(rows, size, layout.is_full, layout.inner)

    def block(self, block: Block, inputs: Layouts) -> Layouts:
        self.become_buffers(block, inputs)
        for op in block.ops_without_terminator:
            self.op(op)
        outputs = self.layouts(block.terminator.operands)
        block.terminator.operands = self.with_sizes(block.terminator.operands)
        return outputs

    def op(self, op: Op) -> None:
        lists = [self.buffers[operand] for operand in op.operands if operand in self.buffers]
        if access := ListOp.of(op):
            if not access.makes and access.container not in self.buffers:
                raise op.error("uses a list whose size is not known, since it is not made in the compiled program")
            self.replace(op, access.decompose(Builder.before(op), op, *([] if access.makes else lists)))
        elif op.has(Loop):
            self.loop(op)
        elif op.has(ControlFlow) or isinstance(op, Cluster | Launch):
            self.alternatives(op)
        elif lists:
            self.pass_on(op, lists)
        else:
            for block in op.blocks:
                self.require_no_lists(block, self.block(block, {}))
            for function in referenced_functions(op):
                self.standalone(function)

    def pass_on(self, op: Op, lists: Sequence[Buffer]) -> None:
        builder, first = Builder.before(op), lists[0]
        if op.has(Forwards):
            self.replace(op, [self.buffers.get(operand, operand) for operand in op.operands])
        elif not op.has(Itemwise):
            raise op.error("takes a tensor list, and has no form that works on a buffer")
        elif set(op.operand_types) != {first.rows.type}:
            raise op.error(f"adds lists of different sizes: {', '.join(map(str, op.operand_types))}")
        else:
            self.replace(op, [first._replace(rows=builder.value(op.name, op.operands, first.rows.type))])

    def replace(self, op: Op, results: Sequence[Buffer | Value]) -> None:
        builder, values = Builder.before(op), []
        for result, type_ in zip(results, op.result_types, strict=True):
            if isinstance(result, Buffer):
                self.buffers[result.rows] = result
            values.append(result.rows if isinstance(result, Buffer) else cast(builder, result, type_))
        if any(isinstance(result, Value) and result in self.buffers for result in results):
            self.stacked.append((op, values))
        else:
            op.replace_with(values)

    def loop(self, op: Op) -> None:
        inputs = self.layouts(op.operands)
        if op.regions:
            *_, outputs = [self.block(region.block, inputs) for region in op.regions]
        else:
            for role in ("cond", "body"):
                outputs = self.function(op, callee(op, role), inputs)
        if outputs != inputs:
            raise op.error(
                f"changes its lists from {_spell(inputs)} to {_spell(outputs)}; under XLA they keep one size"
            )
        op.operands = self.with_sizes(op.operands)
        self.become_buffers(op, outputs)

    def alternatives(self, op: Op) -> None:
        """An op whose results are those of one of its regions or functions."""
        if op.regions:
            choices = [self.block(region.block, {}) for region in op.regions]
        else:
            functions = Caller.cast(op).callees
            choices = [self.function(op, function, self.layouts(Caller.cast(op).inputs)) for function in functions]
            op.operands = self.with_sizes(op.operands)
        for choice in choices:
            if _spell(choice) != _spell(choices[0]):
                raise op.error(f"has branches whose lists differ: {_spell(choices[0])} and {_spell(choice)}")
        merged = {i: layout._replace(is_full=all(c[i].is_full for c in choices)) for i, layout in choices[0].items()}
        self.become_buffers(op, merged)

    def function(self, user: Op, function: Function, inputs: Layouts) -> Layouts:
        """Make `user` refer to a form of `function` that takes these buffers."""
        variant, outputs = self.variant(function, inputs, is_called=user.has(Call))
        user.attributes = user.attributes.rename_symbols({function.symbol: variant.symbol})
        return outputs

    def standalone(self, function: Function) -> None:
        variant, outputs = self.variant(function, {}, is_called=False)
        if outputs:
            self.require_no_lists(variant.body, outputs)

    def variant(self, function: Function, inputs: Layouts, *, is_called: bool) -> tuple[Function, Layouts]:
        key = (function, *inputs.items())
        if key not in self.variants:
            self.variants[key] = None
            self.variants[key] = self.decompose(function, inputs, is_called)
        if (found := self.variants[key]) is None:
            raise function.error("is recursive, so its tensor lists cannot be given a size")
        return found

    def decompose(self, function: Function, inputs: Layouts, is_called: bool) -> tuple[Function, Layouts]:
        if len(function.blocks) != 1:
            if inputs or _makes_lists(function):
                raise function.error("needs a body of one block for its tensor lists to become buffers")
            return function, {}
        is_shared = is_called and function.is_public and "tf.entry_function" not in function
        original = self.originals.get(function, function)
        if not any(map(is_variant, original.signature.inputs + original.signature.results)):
            if is_shared and _makes_lists(function):  # As in TensorFlow, it now belongs to its caller.
                function["sym_visibility"] = "private"
        elif is_shared or original is not function:
            function = add_private_copy(self.module, original, f"{function.symbol}_tensorlist_decomposed")
        else:
            self.originals[function] = function.clone()
        outputs = self.block(function.body, inputs)
        function.update_signature()
        return function, outputs

    def require_no_lists(self, block: Block, outputs: Layouts) -> None:
        if outputs:
            raise block.terminator.error(
                "hands on a tensor list, which cannot leave a compiled program; stack it first"
            )


def _makes_lists(function: Function) -> bool:
    return any(access.makes for access in ListOp.within(function))


def _spell(layouts: Layouts) -> str:
    return ", ".join(f"#{index} {layout.type}" for index, layout in layouts.items()) or "none"
