"""The tf_device dialect, and the ops that stand for something that a later pass fills in."""

from dataclasses import replace

import numpy as np

from workbench.analysis.devices import core_alias, is_tpu, parse_device, replicated_core
from workbench.dialects.tf_device import Cluster, Launch, ParallelExecute, Replicate
from workbench.dialects.tf_device.ops import CLUSTER_FUNC, LAUNCH_FUNC
from workbench.ir import Op, callee
from workbench.runtime.blocks import call, evaluate_block
from workbench.runtime.padding import padding_maps, unpadded
from workbench.runtime.replicas import Replicas
from workbench.runtime.rules import Values, rule
from workbench.runtime.scheduling import Job
from workbench.runtime.scopes import Scope


@rule(Cluster.NAME)
async def cluster(op: Op, operands: Values, scope: Scope) -> Values:
    # Until the cluster is outlined, its padding maps count the arguments of the replicate op around it.
    if (paddings := padding_maps(op)) and (replicate := op.enclosing(Replicate)):
        arguments = replicate.body.arguments
        values = unpadded(op, [scope.frame[argument] for argument in arguments], paddings)
        scope = replace(scope, frame=scope.frame | dict(zip(arguments, values, strict=True)))
    return await evaluate_block(op.body, (), scope)


@rule(CLUSTER_FUNC, LAUNCH_FUNC)
async def outlined(op: Op, operands: Values, scope: Scope) -> Values:
    return await call(callee(op, "func"), unpadded(op, operands, padding_maps(op)), scope.called_by(op))


@rule(Launch.NAME)
async def launch(op: Op, operands: Values, scope: Scope) -> Values:
    device = op.require("device", str)
    if scope.replicas is not None and device and not is_tpu(device) and replicated_core(device) is None:
        scope = replace(scope, is_on_host=True)
    return await evaluate_block(op.body, (), scope)


@rule(ParallelExecute.NAME)
async def parallel_execute(op: Op, operands: Values, scope: Scope) -> Values:
    outcomes = await scope.run.scheduler.gather(evaluate_block(region.block, (), scope) for region in op.regions)
    return [value for values in outcomes for value in values]


@rule(Replicate.NAME)
async def replicate(op: Op, operands: Values, scope: Scope) -> Values:
    assert isinstance(op, Replicate)
    replicas, split = Replicas(op.n), op.replicated_count * op.n
    for start in range(0, split, op.n):
        replicas.hand_out(operands[start : start + op.n])

    def job(replica: int) -> Job[Values]:
        own = replace(scope, frame=scope.frame.copy(), replicas=replicas, replica=replica)
        arguments = [*operands[replica : split : replicas.count], *operands[split:]]
        return evaluate_block(op.body, arguments, own)

    outcomes = await scope.run.scheduler.gather(map(job, range(op.n)))
    return [value for values in zip(*outcomes, strict=True) for value in values]


@rule("tf._XlaCompileMlirPlaceholderProgramKey", "tf._TPUCompileMlirPlaceholderProgramKey")
def placeholder_key(op: Op, operands: Values, scope: Scope) -> Values:
    return [np.full(3, b"", object)]


@rule("tf._TPUDeviceOrdinalPlaceholder")
def placeholder_ordinal(op: Op, operands: Values, scope: Scope) -> Values:
    holder = op.enclosing(Replicate)
    devices = holder.devices.get(core_alias(op.get("logical_core", 0))) if holder else None
    device = parse_device(devices[scope.replica]) if devices else None
    return [np.array(scope.replica if device is None or device.id is None else device.id, np.int64)]


@rule("tf.TPUOrdinalSelector")
def ordinal_selector(op: Op, operands: Values, scope: Scope) -> Values:
    return [np.zeros(1, np.int32)]


@rule("tf.TPUReshardVariables")
def reshard_variables(op: Op, operands: Values, scope: Scope) -> Values:
    """Programs take variables in one format only, so there is nothing to change."""
    return []


@rule("tf.TPUGetLayoutOp")
def layout(op: Op, operands: Values, scope: Scope) -> Values:
    """Layouts are XLA's to choose as it copies; `tf.TPUCopyWithLayout` ignores this."""
    return [np.zeros(0, np.int64)]


@rule("tf.TPUCopyWithLayout", "tf.TPUCopyWithDynamicShape", "tf.TPUAnnotateTensorsWithDynamicShape")
def copy_to_device(op: Op, operands: Values, scope: Scope) -> Values:
    return operands[: len(op.results)]


@rule("tensor.cast")
def change_static_type(op: Op, operands: Values, scope: Scope) -> Values:
    return operands


@rule("arith.constant")
def constant(op: Op, operands: Values, scope: Scope) -> Values:
    value = op["value"]
    return [np.asarray(getattr(value, "array", value), op.result.type.dtype)]
