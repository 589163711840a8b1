"""Moves a cluster's marked ops into a host computation, and connects the two with transfers."""

import itertools
from dataclasses import dataclass, field

from workbench.dialects.tf import is_constant, is_string
from workbench.ir import Block, Builder, Op, Value, types_of
from workbench.ops.control_flow import Branch, If, Loop
from workbench.ops.rewiring import substitute
from workbench.passes.outside_compilation.host_channels import HostChannels
from workbench.passes.outside_compilation.markers import can_transfer, inputs, is_marked
from workbench.passes.outside_compilation.shape_functions import shape_function
from workbench.passes.outside_compilation.shard_transfers import Shards


@dataclass
class _Move:
    """The state of moving the host ops of one block."""

    source: Block
    destination: Block
    anchor: Op | None
    shape_ops: set[Op] = field(default_factory=set)
    """Ops that determine a shape which the device needs and the types do not give. Their inputs pass through it."""
    received: dict[Value, Value] = field(default_factory=dict)


class Splitter:
    def __init__(self, cluster: Op, marked: list[Op], shards: Shards | None) -> None:
        self.cluster = cluster
        self.shards = shards
        self.next_channel = itertools.count().__next__
        self.host = Block()
        self.channels = HostChannels(cluster, self.host)
        self.host_ops = {nested for op in marked for nested in (op, *op.walk())}
        self.mirrors: set[Op] = set()
        """The host's copies of control flow that the device runs too."""
        self.holders = {ancestor for op in marked for ancestor in op.ancestors()}

    def split(self) -> None:
        for op in self.cluster.walk(post_order=True):
            if op in self.holders:
                self.mirror(op)
        self.move_host_ops(_Move(self.cluster.body, self.host, None))

    def mirror(self, op: Op) -> None:
        """Give the host control flow that follows the device's, and move the host ops of its regions there."""
        blocks = [Block() for _ in op.regions]
        builders = [Builder.at_end(block, op) for block in blocks]
        if op.has(Branch):
            operands, attributes = op.operands, op.attributes.only(["_then_func_name", "_else_func_name"])
            anchors = [builder.op("tf.Yield") for builder in builders]
        elif op.has(Loop):
            operands, attributes = (), op.attributes.only(["parallel_iterations"])
            key, decision = f"while_condition_channel_{self.next_channel()}", op.body.terminator
            Builder.before(decision, op).op("tf.XlaSendToHost", decision.operands[:1], (), {"key": key})
            anchors = [self.channels.receive(builders[0], key, decision.operand_types[:1]), builders[1].op("tf.Yield")]
            builders[0].op("tf.Yield", anchors[0].results)
        else:
            raise op.error("holds ops for the host, which only IfRegion, CaseRegion and WhileRegion may")
        mirror = Builder.before(op).op(op.name, operands, (), {**attributes, "is_stateless": False}, blocks)
        mirror.explain("the host follows the device's control flow, because it holds ops for the host")
        op["is_stateless"] = False
        self.mirrors.add(mirror)
        self.host_ops.update([mirror, *mirror.walk()])
        for region, block, anchor in zip(op.regions, blocks, anchors, strict=True):
            self.move_host_ops(_Move(region.block, block, anchor))

    def move_host_ops(self, move: _Move) -> None:
        ops = [op for op in move.source.ops if op in self.mirrors or is_marked(op)]
        for op in reversed(ops):
            unknown = [value for value in op.results if not value.type.is_static and can_transfer(value.type)]
            if any(self.wanted_by(value, move) for value in unknown) or self.string_readers(op, move):
                move.shape_ops.add(op)
        # Ops share one transfer while all that flows from them is of unknown shape and for the host.
        group: dict[Op, None] = {}
        pending: dict[Op, None] = {}
        for op in ops:
            is_tied = any(reader in pending for member in group for reader in self.string_readers(member, move))
            if group and (op in self.mirrors or (not is_tied and all(value.type.is_static for value in inputs(op)))):
                self.move_group(list(group), move)
                group, pending = {}, {}
            group[op] = None
            pending.pop(op, None)
            pending.update(dict.fromkeys(self.string_readers(op, move)))
            for value in op.results:
                if not value.type.is_static and can_transfer(value.type):
                    holders = [move.source.ancestor_of(user) for user in value.users if user in self.host_ops]
                    pending.update(dict.fromkeys(filter(None, holders)))
            if not pending or any(map(self.is_on_device, op.users)):
                self.move_group(list(group), move)
                group, pending = {}, {}

    def string_readers(self, op: Op, move: _Move) -> list[Op]:
        """The ops that determine a shape from strings of `op`, whose own shape cannot reach them by way of the device."""
        strings = [value for value in op.results if is_string(value.type) and not value.type.is_static]
        readers = (move.source.ancestor_of(user) for value in strings for user in value.users)
        return [reader for reader in readers if reader and reader in move.shape_ops]

    def is_on_device(self, user: Op) -> bool:
        """What the cluster only returns, the host can return itself, unless each host has just a shard."""
        return user not in self.host_ops and (user is not self.cluster.body.last or self.shards is not None)

    def wanted_by(self, value: Value, move: _Move) -> list[Op]:
        """The users that need the host's `value` to reach the device."""
        for_shapes = move.shape_ops if can_transfer(value.type) else ()
        return [user for user in value.users if self.is_on_device(user) or move.source.ancestor_of(user) in for_shapes]

    def is_device_value(self, value: Value) -> bool:
        return (value.op or value.block.parent) not in self.host_ops and value.is_defined_inside(self.cluster)

    def move_group(self, ops: list[Op], move: _Move) -> None:
        last, members = ops[-1], [nested for op in ops for nested in (*op.walk(), op)]
        inside = set(members)
        wanted = {value: self.wanted_by(value, move) for op in ops for value in op.results}
        readers = {value: [user for user in users if user not in inside] for value, users in wanted.items()}
        outputs = [value for value in readers if readers[value]]
        for value in outputs:
            if not can_transfer(value.type):
                raise readers[value][0].error(f"is on the device, which cannot get a {value.type} from the host")
        needs_shapes = not all(value.type.is_static for value in outputs)

        host = Builder(move.destination, move.anchor, ops)
        sent, on_host = self.find_inputs(ops, move, host, needs_shapes)
        if sent or outputs:
            channel = self.next_channel()
            send_key, recv_key = (f"host_compute_channel_{channel}_{way}" for way in ("args", "retvals"))
            if len(ops) == len(sent) == 1 and last.regions and last.has(If):
                send_key = f"if_predicate_channel_{channel}"
            shapes = shape_function(ops, sent, outputs) if needs_shapes else ""
            attributes = {"host_mlir_module": shapes, "send_key": send_key, "recv_key": recv_key}
            for value, result in zip(outputs, self.compute_on_host(ops, sent, outputs, attributes), strict=True):
                value.replace_uses(result, where=set(readers[value]).__contains__)
        if sent:
            receive = self.channels.receive(host, send_key, types_of(sent))
            self.host_ops.add(receive)
            on_host.update(zip(sent, receive.results, strict=True))
            move.received.update({value: on_host[value] for value in sent if value.type.is_static})
        substitute(members, on_host)
        for op in ops:
            host.insert(op).discard("device")
        if outputs:
            self.host_ops.add(self.channels.send(host, recv_key, outputs))

    def find_inputs(
        self, ops: list[Op], move: _Move, host: Builder, needs_shapes: bool
    ) -> tuple[list[Value], dict[Value, Value]]:
        """What the device has to send for `ops`, and the host's copies of device values that it need not."""
        sent: list[Value] = []
        on_host: dict[Value, Value] = {}
        readers = {value: op for op in ops for value in inputs(op)}
        for value, reader in readers.items():
            if not self.is_device_value(value):
                # The device sees what is still in a block around this one, whichever side computes it.
                is_visible = value.block is not move.source and value.block.contains(reader)
                if needs_shapes and can_transfer(value.type) and is_visible:
                    sent.append(value)
            elif value in move.received and not needs_shapes:
                on_host[value] = move.received[value]
            elif can_transfer(value.type):
                sent.append(value)
            elif value.op and is_constant(value):
                copy = host.insert(value.op.clone())
                self.host_ops.add(copy)
                on_host[value] = copy.result
            else:
                raise reader.error(f"is on the host, which cannot get a {value.type} from the device")
        return sent, on_host

    def compute_on_host(
        self, ops: list[Op], sent: list[Value], outputs: list[Value], attributes: dict[str, str]
    ) -> list[Value]:
        """Build the device's transfer in place of `ops`, and return what it receives for each of `outputs`."""
        last, shards = ops[-1], self.shards
        builder = Builder.before(last, ops)
        if shards is None:
            return list(builder.op("tf._XlaHostComputeMlir", sent, types_of(outputs), attributes).results)
        types = [shards.shard_type(last, value.type) for value in outputs]
        manual = {**attributes, "manual_sharding": True}
        results = builder.op("tf._XlaHostComputeMlir", shards.split(builder, last, sent), types, manual).results
        return [shards.join(builder, shard, value.type) for shard, value in zip(results, outputs, strict=True)]
