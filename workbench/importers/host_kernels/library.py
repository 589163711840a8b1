"""Functions of a module as TensorFlow's functions, for kernels that call one, such as that of a dataset's `map`."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from workbench.dialects.tf_executor import Graph, Island, is_control
from workbench.importers.host_kernels.nodes import Node, node_of, type_number
from workbench.importers.tensorflow_package import attribute_message, function_message, register_function
from workbench.ir import Block, Module, Op, Symbol, UnsupportedError, Value, resolve, restore
from workbench.ops.control_flow import Call, Wrapper
from workbench.ops.effects import is_effect_free
from workbench.passes.base import run_pass
from workbench.passes.control_flow.tf_region_control_flow_to_functional import RegionsToFunctional
from workbench.passes.control_flow.workbench_raise_v1_control_flow import RaiseV1ControlFlow
from workbench.runtime.graph_order import live_nodes


class Library:
    """Exports the functions of `module` as the passes have left them, so that `check` covers those too."""

    def __init__(self, tf: Any, module: Module) -> None:
        self.tf, self._original = tf, module
        self._names: dict[str, str | None] = {}

    @cached_property
    def _module(self) -> Module:
        """A copy whose branches and loops are functional."""
        module = restore(self._original.snapshot())
        run_pass(RaiseV1ControlFlow(), module)
        run_pass(RegionsToFunctional(), module)
        return module

    def name_of(self, symbol: Symbol) -> str:
        """Return the name under which TensorFlow has the function, which is a digest of its content."""
        function = resolve(self._module.functions[0], symbol)
        if symbol.name not in self._names:
            if function.is_declaration:
                raise function.error(f"declares @{function.symbol} without a body, so it cannot run")
            self._names[symbol.name] = None
            try:
                message = _FunctionWriter(self).write(function)
            finally:
                del self._names[symbol.name]
            digest = hashlib.sha256(message.SerializeToString(deterministic=True)).hexdigest()
            message.signature.name = self._names[symbol.name] = f"workbench_{digest[:32]}"
            register_function(message)
        if (name := self._names[symbol.name]) is None:
            raise function.error("calls itself, and so cannot be handed to TensorFlow", UnsupportedError)
        return name


class _FunctionWriter:
    """Writes one `FunctionDef`. Its effects happen in the order written."""

    def __init__(self, library: Library) -> None:
        self.library, self.message = library, function_message()
        self.tensors: dict[Value, str] = {}
        self.last_effect = ""

    def write(self, function: Op) -> Any:
        signature = self.message.signature
        for argument in function.body.arguments:
            self.tensors[argument] = f"argument_{argument.index}"
            signature.input_arg.add(name=self.tensors[argument], type=type_number(function, argument.type))
        returned = self._block(function.body, function.body.ops_without_terminator)
        for index, (tensor, value) in enumerate(zip(returned, function.body.terminator.operands, strict=True)):
            signature.output_arg.add(name=f"result_{index}", type=type_number(function, value.type))
            self.message.ret[f"result_{index}"] = tensor
        if self.last_effect:
            signature.is_stateful = True
            signature.control_output.append("effects")
            self.message.control_ret["effects"] = self.last_effect
        return self.message

    def _block(self, block: Block, ops: Sequence[Op]) -> list[str]:
        for op in ops:
            results = [result for result in op.results if not is_control(result)]
            self.tensors.update(zip(results, self._op(op), strict=True))
        return [self.tensors[value] for value in block.terminator.operands if not is_control(value)]

    def _op(self, op: Op) -> list[str]:
        if op.name == "tf.Cast" and type_number(op, op.operands[0].type) == type_number(op, op.result.type):
            return [self.tensors[op.operands[0]]]  # It only changes what is known of the shape.
        if isinstance(op, Graph):
            return self._block(op.body, list(live_nodes(op, trust_edges=False)))
        if isinstance(op, Island) or op.has(Wrapper):
            return self._block(op.body, op.body.ops_without_terminator)
        node = self._node(op)
        message = self.message.node_def.add(name=f"node_{len(self.message.node_def)}", op=node.definition.name)
        message.input.extend(self.tensors[operand] for operand in op.operands)
        for declared in node.definition.attr:
            if declared.name in node.attributes:
                value = node.attributes[declared.name]
                if declared.type == "tensor":
                    value = self.library.tf.make_tensor_proto(value)
                value = attribute_message(value, declared.type, declared.name)
                message.attr[declared.name].CopyFrom(value)
        if not (is_effect_free(op.name) or op.get("is_stateless") is True):
            message.input.extend([f"^{self.last_effect}"] if self.last_effect else [])
            self.last_effect = message.name
        outputs = zip(node.definition.output_arg, node.result_counts, strict=True)
        return [f"{message.name}:{output.name}:{index}" for output, count in outputs for index in range(count)]

    def _node(self, op: Op) -> Node:
        name_of = self.library.name_of
        if call := Call.of(op):
            return node_of(op, name_of, "StatefulPartitionedCall", {"f": Symbol(call.callee.symbol)})
        if op.name == "arith.constant":
            return node_of(op, name_of, "Const")
        return node_of(op, name_of)
