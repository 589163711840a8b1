from __future__ import annotations

import itertools
from dataclasses import dataclass

from workbench.dialects.stablehlo import TOKEN, constant, fields_of, replica_id, row_major_layout, struct
from workbench.ir import F32, Builder, Dense, Function, Integer, Module, Op, TensorType, Type, Value, WorkbenchError
from workbench.ops.interfaces import HostTransfer
from workbench.passes import ModulePass, register_pass
from workbench.passes.legalization.stacked_shards import own_shard, stack_shards, stacked_type
from workbench.passes.legalization.state_threading import thread_state

FRONTEND_ATTRIBUTES = "mhlo.frontend_attributes"
NUMBER, SEND_KEY, RECEIVE_KEY = "_workbench_transfer", "_workbench_send_key", "_workbench_recv_key"
"""Frontend attributes, which survive in HLO. They tell the runtime which channels a callback stands for."""
CORES = "_workbench_cores"
"""Another, on a transfer in which each of so many cores has its own host: their shards travel as rows of one tensor."""

_TO_HOST, _FROM_HOST = 2, 3


@register_pass("workbench-legalize-host-transfers")
@dataclass(frozen=True)
class LegalizeHostTransfers(ModulePass):
    """Turn a device program's exchanges with the host into callbacks, which one token keeps in order.

    A callback gets the replica's number and what is sent, and returns what is received. On a CPU or GPU it is a
    custom call; on a TPU it is a `send` for each operand and a `recv` for each result.

    Before:
        func.func @main(%x: tensor<4xf32>) -> tensor<4xi32> {
          %0 = "tf._XlaHostComputeMlir"(%x) {send_key = "there", recv_key = "back"} : (tensor<4xf32>) -> tensor<4xi32>
          return %0 : tensor<4xi32>
        }

    After:
        func.func @main(%x: tensor<4xf32>) -> tensor<4xi32> {
          %token = "stablehlo.create_token"() : () -> !stablehlo.token
          %replica = "stablehlo.replica_id"() : () -> tensor<ui32>
          %0:2 = "stablehlo.custom_call"(%token, %replica, %x) {api_version = 4 : i32, backend_config = {index = 0 : ui64}, call_target_name = "xla_ffi_python_cpu_callback", has_side_effect = true, mhlo.frontend_attributes = {_workbench_recv_key = "back", _workbench_send_key = "there", _workbench_transfer = "0"}} : (!stablehlo.token, tensor<ui32>, tensor<4xf32>) -> (!stablehlo.token, tensor<4xi32>)
          return %0#1 : tensor<4xi32>
        }
    """

    platform: str = "cpu"

    def run(self, module: Module) -> None:
        if self.platform not in ("cpu", "gpu", "tpu"):
            raise WorkbenchError(f"there is no platform '{self.platform}'; choose cpu, gpu or tpu")
        thread_state(module, TOKEN, HostTransfer.holds_for, TransferLowering(module, self.platform).lower, new_token)


def new_token(function: Function) -> Value:
    return Builder.at_start(function.body, function).value("stablehlo.create_token", [], TOKEN)


class TransferLowering:
    def __init__(self, module: Module, platform: str, first_number: int = 0) -> None:
        self.platform = platform
        taken = [fields_of(op["channel_handle"]).get("handle", 0) for op in module.walk() if "channel_handle" in op]
        self.channels, self.numbers = itertools.count(max(taken, default=0) + 1), itertools.count(first_number)
        self.cores: int = module.get("mhlo.num_partitions", 1)
        # Only the first core talks to the host.
        self.placement = {"mhlo.sharding": "{maximal device=0}"} if self.cores > 1 else {}

    def lower(self, op: Op, token: Value) -> Value:
        for type_ in (*op.operand_types, *op.result_types):
            if not type_.is_static or type_.dtype is None or type_.dtype.kind == "O":
                raise op.error(f"exchanges a {type_} with the host; only numbers in a static shape can travel")
        builder, number = Builder.before(op), next(self.numbers)
        keys = zip((SEND_KEY, RECEIVE_KEY), HostTransfer.cast(op).keys, strict=True)
        notes = {NUMBER: str(number), **{name: key for name, key in keys if key is not None}}
        sent = list(op.operands)
        # A TPU cannot receive an empty tensor, and no device needs to.
        types = [type_ for type_ in op.result_types if type_.size]
        if is_mapped := self.cores > 1 and bool(op.get("manual_sharding")):
            notes[CORES] = str(self.cores)
            sent = [stack_shards(builder, value, self.cores) for value in sent]
            types = [stacked_type(type_, self.cores) for type_ in types]
        sent.insert(0, replica_id(builder))
        exchange = self._send_and_receive if self.platform == "tpu" else self._call_back
        token, *received = exchange(builder, token, sent, types, notes)
        arrivals = iter([own_shard(builder, value, self.cores) for value in received] if is_mapped else received)
        op.record_replacement(token.op or op)
        op.replace_with(
            [next(arrivals) if type_.size else constant(builder, Dense(0, type_)) for type_ in op.result_types]
        )
        return token

    def _call_back(
        self, builder: Builder, token: Value, sent: list[Value], types: list[Type], notes: dict[str, str]
    ) -> list[Value]:
        attributes = {
            "call_target_name": f"xla_ffi_python_{self.platform}_callback",
            "api_version": Integer(4),
            "backend_config": {"index": Integer(int(notes[NUMBER]), Type("ui64"))},
            "has_side_effect": True,
            FRONTEND_ATTRIBUTES: notes,
            **self.placement,
        }
        values = [token, *sent]
        if any((type_.rank or 0) > 1 for type_ in (*types, *(value.type for value in sent))):
            attributes["operand_layouts"] = [row_major_layout(value.type) for value in values]
            attributes["result_layouts"] = [row_major_layout(type_) for type_ in (TOKEN, *types)]
        return list(builder.op("stablehlo.custom_call", values, [TOKEN, *types], attributes).results)

    def _send_and_receive(
        self, builder: Builder, token: Value, sent: list[Value], types: list[Type], notes: dict[str, str]
    ) -> list[Value]:
        for value in sent:
            token = builder.value("stablehlo.send", [value, token], TOKEN, self._channel(_TO_HOST, notes))
        received = []
        # Without something to receive, the program could run ahead of the callback.
        for type_ in types or [TensorType((), F32)]:
            value, token = builder.op(
                "stablehlo.recv", [token], [type_, TOKEN], self._channel(_FROM_HOST, notes)
            ).results
            received.append(value)
        return [token, *received]

    def _channel(self, direction: int, notes: dict[str, str]) -> dict[str, object]:
        handle = next(self.channels)
        rendezvous = {
            "_xla_host_transfer_handler_name": "pjrt_rendezvous",
            "_xla_host_transfer_rendezvous": str(handle),
        }
        return {
            "channel_handle": struct("channel_handle", handle=handle, type=direction),
            "is_host_transfer": True,
            FRONTEND_ATTRIBUTES: notes | rendezvous,
            **self.placement,
        }
