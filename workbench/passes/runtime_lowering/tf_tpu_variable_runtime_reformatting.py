from collections.abc import Iterator, Mapping, Sequence
from itertools import count

import numpy as np

from workbench.analysis.devices import core_alias
from workbench.dialects.tf import constant, held_type, resource_of
from workbench.dialects.tf.execution import COMPILE, EXECUTE_AND_UPDATE
from workbench.dialects.tf.replication import MIRRORED_VARIABLES
from workbench.dialects.tf_device import RETURN, Launch, Replicate
from workbench.ir import STRING, Block, Builder, Module, Op, TensorType, Type, Value
from workbench.ops.control_flow import Loop
from workbench.ops.interfaces import Forwards
from workbench.passes import ModulePass, register_pass
from workbench.protos import TPUCompileMetadataProto, decode, encode

_FORMAT = resource_of(TensorType([2], STRING))
"""A variable for each replica, with the key of the program whose format its variables are in."""


@register_pass("tf-tpu-variable-runtime-reformatting")
class ReformatVariablesAtRuntime(ModulePass):
    """Let the program of a training loop keep mirrored variables in a format of its own, and restore them afterwards.

    The loop must hold one `tf_device.replicate` with one execute op, and nothing else in it may use the variables.
    Variables of 64 bits are left out. The runtime here has one format only, so the new ops change no value.

    Before:
        !v = tensor<!tf_type.resource<tensor<f32>>>
        !key = tensor<3x!tf_type.string>
        func.func @main(%v: !v, %go: tensor<i1>) {
          %key = "tf_device.launch"() ({
            %0:2 = "tf._TPUCompileMlir"() {metadata = "\\0A\\02\\08\\01", mlir_module = "..."}
              : () -> (tensor<!tf_type.string>, !key)
            tf_device.return %0#1 : !key
          }) {device = "/CPU:0"} : () -> !key
          "tf.WhileRegion"() ({
            "tf.Yield"(%go) : (tensor<i1>) -> ()
          }, {
            tf_device.replicate(%v as %own: !v) {_mirrored_variable_indices = [0], n = 2 : i32,
                devices = {TPU_REPLICATED_CORE_0 = ["/TPU:0", "/TPU:1"]}} {
              "tf_device.launch"() ({
                "tf.TPUExecuteAndUpdateVariables"(%own, %key)
                  {device_var_reads_indices = [0], device_var_updates_indices = [0]} : (!v, !key) -> ()
                tf_device.return
              }) {device = "TPU_REPLICATED_CORE_0"} : () -> ()
            }
            "tf.Yield"() : () -> ()
          }) {is_stateless = false} : () -> ()
          return
        }

    After:
        !v = tensor<!tf_type.resource<tensor<f32>>>
        !key = tensor<3x!tf_type.string>
        !format = tensor<!tf_type.resource<tensor<2x!tf_type.string>>>
        func.func @main(%v: !v, %go: tensor<i1>) {
          %key = "tf_device.launch"() ({
            %0:2 = "tf._TPUCompileMlir"() {metadata = "\\0A\\04\\08\\010\\02", mlir_module = "..."}
              : () -> (tensor<!tf_type.string>, !key)
            tf_device.return %0#1 : !key
          }) {device = "/CPU:0"} : () -> !key
          %a = "tf.VarHandleOp"() {container = "", shared_name = "VariablesFormatState_0", device = "/TPU:0"}
            : () -> !format
          %b = "tf.VarHandleOp"() {container = "", shared_name = "VariablesFormatState_1", device = "/TPU:1"}
            : () -> !format
          "tf.WhileRegion"() ({
            "tf.Yield"(%go) : (tensor<i1>) -> ()
          }, {
            tf_device.replicate([%a, %b] as %format: !format, %v as %own: !v) {n = 2 : i32,
                devices = {TPU_REPLICATED_CORE_0 = ["/TPU:0", "/TPU:1"]}} {
              "tf_device.launch"() ({
                "tf.TPUReshardVariables"(%own, %key, %format) : (!v, !key, !format) -> ()
                tf_device.return
              }) {device = "TPU_REPLICATED_CORE_0"} : () -> ()
              "tf_device.launch"() ({
                "tf.TPUExecuteAndUpdateVariables"(%own, %key)
                  {device_var_reads_indices = [0], device_var_updates_indices = [0]} : (!v, !key) -> ()
                tf_device.return
              }) {device = "TPU_REPLICATED_CORE_0"} : () -> ()
            }
            "tf.Yield"() : () -> ()
          }) {is_stateless = false} : () -> ()
          %plain = "tf.Const"() {value = dense<""> : !key} : () -> !key
          tf_device.replicate([%a, %b] as %format: !format, %v as %own: !v) {n = 2 : i32,
              devices = {TPU_REPLICATED_CORE_0 = ["/TPU:0", "/TPU:1"]}} {
            "tf_device.launch"() ({
              "tf.TPUReshardVariables"(%own, %plain, %format) : (!v, !key, !format) -> ()
              tf_device.return
            }) {device = "TPU_REPLICATED_CORE_0"} : () -> ()
          }
          return
        }
    """

    def run(self, module: Module) -> None:
        names = _free_names(module)
        for loop in module.walk(*Loop.names(), post_order=True):
            replicates = list(loop.regions[1].walk(Replicate)) if loop.regions else []
            if len(replicates) == 1 and isinstance(replicate := replicates[0], Replicate):
                _reformat(loop, replicate, names)


def _free_names(module: Module) -> Iterator[str]:
    taken = {op.get("shared_name") for op in module.walk("tf.VarHandleOp")}
    yield from (name for number in count() if (name := f"VariablesFormatState_{number}") not in taken)


def _reformat(loop: Op, replicate: Replicate, names: Iterator[str]) -> None:
    executes, devices = list(replicate.walk(EXECUTE_AND_UPDATE)), replicate.devices.get(core_alias(0))
    if replicate.n == 1 or not devices or len(executes) != 1:
        return
    execute = executes[0]
    launch, key = execute.parent, _chain(execute.operands[-1])[-1]
    compile_op = key.op.body.first if isinstance(key.op, Launch) else None
    if not isinstance(launch, Launch) or not compile_op or compile_op.name != COMPILE:
        return
    if not (variables := _formattable(loop, replicate, execute)):
        return
    _allow_sharding(compile_op, execute, variables)
    attributes = [{"container": "", "shared_name": next(names), "device": device} for device in devices]
    formats = [Builder.before(loop).value("tf.VarHandleOp", [], _FORMAT, own) for own in attributes]
    operands = [*(execute.operands[index] for index in variables), key, replicate.add_replicated(formats)]
    replicate.discard(MIRRORED_VARIABLES, "_packed_input_indices")  # They count the arguments as they were.
    _reshard(Builder.before(launch), operands, launch.device)
    _restore_after(loop, replicate, list(variables.values()), formats, launch.device)


def _chain(value: Value) -> list[Value]:
    """`value`, and each value before it that an identity has handed on as it."""
    chain = [value]
    while (op := chain[-1].op) and op.has(Forwards):
        chain.append(op.operands[chain[-1].index])
    return chain


def _formattable(loop: Op, replicate: Replicate, execute: Op) -> dict[int, list[Value]]:
    """By operand of `execute`, the handles outside `loop` of each mirrored variable that only `execute` uses in it."""
    found = {}
    for index, operand in enumerate(execute.operands[:-1]):
        chain, held = _chain(operand), held_type(operand.type)
        argument = chain[-1]
        mirrored = replicate.require(MIRRORED_VARIABLES, tuple) if MIRRORED_VARIABLES in replicate else ()
        is_mirrored = argument in replicate.body.arguments and argument.index in mirrored
        if not is_mirrored or held is None or _has_64_bits(held) or any(value.use_count > 1 for value in chain):
            continue
        handles = replicate.operands_of(argument)[: 1 if replicate.is_packed(argument) else None]
        chains = [_chain(handle) for handle in handles]
        if all(_is_only_passed_in(own, loop) for own in chains):
            found[index] = [next(value for value in own if not value.is_defined_inside(loop)) for own in chains]
    return found


def _has_64_bits(held: Type) -> bool:
    return held.dtype is None or held.dtype.itemsize >= 8


def _is_only_passed_in(chain: Sequence[Value], loop: Op) -> bool:
    """Whether the handle comes from outside `loop`, which does nothing with it but pass it along `chain`."""
    uses = sum(loop.contains(user) or user is loop for value in chain for user, _ in value.uses)
    identities = sum(value.is_defined_inside(loop) for value in chain)
    return not chain[-1].is_defined_inside(loop) and uses == identities + 1


def _allow_sharding(compile_op: Op, execute: Op, variables: Mapping[int, object]) -> None:
    metadata = decode(TPUCompileMetadataProto, compile_op.require("metadata", str))
    if metadata is None or max(variables) >= len(metadata.args):
        raise compile_op.error("needs a 'metadata' that describes each argument of its program")
    reads, updates = (execute.require(f"device_var_{kind}_indices", tuple) for kind in ("reads", "updates"))
    for argument, result in zip(reads, updates, strict=False):
        if argument in variables:
            metadata.args[argument].enable_xla_sharding = "ALLOWED"
            metadata.args[argument].retval_index_for_sharding = result
    compile_op["metadata"] = encode(metadata)


def _reshard(builder: Builder, operands: Sequence[Value], device: str) -> None:
    Launch.around(builder.op("tf.TPUReshardVariables", operands), device)


def _restore_after(
    loop: Op, replicate: Replicate, variables: Sequence[Sequence[Value]], formats: Sequence[Value], device: str
) -> None:
    builder = Builder.after(loop)
    plain_format = constant(builder, np.array([b""] * 3, object), STRING)
    replicated = [handles for handles in variables if len(handles) > 1]
    packed = [handles[0] for handles in variables if len(handles) == 1]
    body = Block(value.type for value in (*(handles[0] for handles in replicated), formats[0], *packed))
    end = Builder.at_end(body, loop).op(RETURN)
    Replicate.build(builder, replicate.n, [*replicated, formats], packed, body, {"devices": replicate["devices"]})
    handles = list(body.arguments)
    own_format = handles.pop(len(replicated))
    _reshard(Builder.before(end), [*handles, plain_format, own_format], device)
