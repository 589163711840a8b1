"""Turning the replicated inputs and outputs around a cluster into a `tf_device.replicate`."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from workbench.dialects.tf import cast, most_general
from workbench.dialects.tf.replication import (
    PARTITIONED_INPUT,
    PARTITIONED_OUTPUT,
    REPLICATED_INPUT,
    REPLICATED_OUTPUT,
    require_inputs,
    require_outputs,
)
from workbench.dialects.tf_device import RETURN, Cluster, Replicate
from workbench.ir import Block, Builder, Op, Type, Value, erase_all
from workbench.ops.rewiring import substitute


def connect_partitioned_outputs(cluster: Cluster) -> None:
    """With one replica, make each partitioned output read the cluster directly, as the TPU rewrite needs."""
    for result in cluster.results:
        for output in _partitioned_outputs(result, 1):
            source = output.operands[0]
            output.set_operand(0, result)
            _erase_unused_identities(source)


def replicate(cluster: Cluster, replicas: int, cores: int) -> Replicate:
    """Put `cluster` in a new replicate op, with the partitioning of its inputs and outputs."""
    captured = cluster.captured_values()
    inputs = _replicated_inputs(captured, replicas, cores)
    body = _body_for(cluster, captured, inputs)
    outputs = [_Output(result, result.uses, _partitioned_outputs(result, replicas)) for result in cluster.results]
    outside, inside = Builder.after(cluster), Builder.at_end(body, cluster)
    inside.insert(cluster)
    returned = [_returned(inside, output) for output in outputs]
    inside.op(RETURN, [value for values in returned for value in values])

    unpacked = [(op, argument) for op, argument in zip(inputs, body.arguments, strict=True) if not op.get("is_packed")]
    mirrored = [index for index, op in enumerate(inputs) if op.get("is_mirrored_variable")]
    op = Replicate.build(
        outside,
        replicas,
        [[cast(outside, value, argument.type) for value in op.operands] for op, argument in unpacked],
        [op.operands[0] for op in inputs if op.get("is_packed")],
        body,
        {"_mirrored_variable_indices": mirrored} if mirrored else {},
    )
    for source in inputs:
        source.record_replacement(op)
    positions = itertools.count()
    for output, values in zip(outputs, returned, strict=True):
        _redirect_users(output, [op.results_of(next(positions)) for _ in values])
    return op


class _Output(NamedTuple):
    result: Value
    uses: list[tuple[Op, int]]
    """From before the cluster was moved."""
    partitioned: list[Op]


def _body_for(cluster: Cluster, captured: Sequence[Value], inputs: Sequence[Op]) -> Block:
    """A block with an argument for each of `inputs`, and their partitioning, which `cluster` reads from now on."""
    body = Block([_common_type(op) for op in inputs], [op.location for op in inputs])
    per_replica = dict(zip((op.result for op in inputs), body.arguments, strict=True))
    partitioned = [op for value in captured if (op := value.producer(PARTITIONED_INPUT))]
    for op in partitioned:
        if any(operand in per_replica for operand in op.operands):
            per_replica[op.result] = body.append(op.clone(per_replica)).result
    substitute(cluster.walk(), per_replica)
    erase_all([op for op in partitioned if not op.is_used])
    return body


def _returned(builder: Builder, output: _Output) -> Sequence[Value]:
    """What each replica returns for `output`: the whole, or a part for each core."""
    if not output.partitioned:
        return [output.result]
    first = output.partitioned[0]
    return builder.insert(first.clone({first.operands[0]: output.result})).results


def _redirect_users(output: _Output, by_part: Sequence[Sequence[Value]]) -> None:
    if output.partitioned:
        _replace_partitioned(output.partitioned, by_part)
        _require_only_partitioned(output.result, [user for user, _ in output.uses])
        return
    for user, position in output.uses:
        if user.name == REPLICATED_OUTPUT:
            user.replace_with(by_part[0])
        else:  # Such as an identity that only keeps the cluster alive.
            user.set_operand(position, by_part[0][0])


def _replicated_inputs(captured: Sequence[Value], replicas: int, cores: int) -> list[Op]:
    """In order of first use, with the packed ones last."""
    values: list[Value] = []
    for value in captured:
        if partitioned := value.producer(PARTITIONED_INPUT):
            require_inputs(partitioned, cores, "core")
        values += partitioned.operands if partitioned else [value]
    inputs = dict.fromkeys(op for value in values if (op := value.producer(REPLICATED_INPUT)))
    for op in inputs:
        require_inputs(op, replicas, "replica")
    return sorted(inputs, key=lambda op: bool(op.get("is_packed")))


def _common_type(source: Op) -> Type:
    """A replicate op has one type for all the copies of an input, though the replicas' batches may differ."""
    common = source.operands[0].type
    for type_ in source.operand_types:
        if (general := most_general(common, type_)) is None:
            raise source.error(f"has a {source.operands[0].type} for one replica and a {type_} for another")
        common = general
    return common


def _partitioned_outputs(result: Value, replicas: int) -> list[Op]:
    """The op that splits `result` among the cores, for each replica; or none."""
    found: list[Op] = []
    for output in result.users:
        if output.name == REPLICATED_OUTPUT:
            require_outputs(output, replicas, "replica")
            for value in output.results:
                copies = [value]
                for copy in copies:
                    copies += [user.result for user in copy.users if user.name == "tf.Identity"]
                    found += [user for user in copy.users if user.name == PARTITIONED_OUTPUT]
    if found and len(found) != replicas:
        raise found[0].error(f"splits a result in {len(found)} of {replicas} replicas; all or none must be split")
    for op in found:
        require_outputs(op, len(found[0].results), "core")
    return found


def _replace_partitioned(outputs: Sequence[Op], by_core: Sequence[Sequence[Value]]) -> None:
    for replica, output in enumerate(outputs):
        source = output.operands[0]
        output.replace_with([values[replica] for values in by_core])
        _erase_unused_identities(source)


def _require_only_partitioned(result: Value, users: Sequence[Op]) -> None:
    for user in users:
        if user.name != REPLICATED_OUTPUT or user.is_used:
            raise user.error(f"needs all of result {result.index} of a cluster, which leaves it split among cores")
        user.erase()


def _erase_unused_identities(value: Value) -> None:
    while (identity := value.producer("tf.Identity")) and not value.is_used:
        value = identity.operands[0]
        identity.erase()
