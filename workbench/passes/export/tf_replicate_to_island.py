from dataclasses import dataclass

from workbench.analysis.devices import core_alias, parse_device
from workbench.dialects.tf import constant
from workbench.dialects.tf_device import Replicate
from workbench.dialects.tf_executor import Island
from workbench.ir import I64, Builder, Function, Op
from workbench.ops.interfaces import NeedsReplicaId
from workbench.passes import FunctionPass, register_pass
from workbench.passes.export.branches import (
    alone_in_islands,
    branch_island,
    label_and_split,
    pin_unused,
    replace_by_branches,
)


@register_pass("tf-replicate-to-island")
@dataclass(frozen=True)
class ReplicateToIslands(FunctionPass):
    """Write out each replica of a `tf_device.replicate` as an island, with its own operands and devices.

    With `legacy-graph-export`, the graph fetches the replicas that nothing uses. Without, each op gets an
    island and `_parallel_execution_ids`, from which control edges are worked out later.

    Before:
        func.func @main(%a: tensor<f32>, %b: tensor<f32>) -> tensor<f32> {
          %0 = tf_executor.graph {
            %outputs:2, %control = tf_executor.island {
              %1:2 = tf_device.replicate([%a, %b] as %x: tensor<f32>) {n = 2 : i32} {
                %sine = "tf.Sin"(%x) : (tensor<f32>) -> tensor<f32>
                tf_device.return %sine : tensor<f32>
              }
              tf_executor.yield %1#0, %1#1 : tensor<f32>, tensor<f32>
            }
            tf_executor.fetch %outputs#0 : tensor<f32>
          }
          return %0 : tensor<f32>
        }

    After:
        func.func @main(%a: tensor<f32>, %b: tensor<f32>) -> tensor<f32> {
          %0 = tf_executor.graph {
            %first, %c0 = tf_executor.island wraps "tf.Sin"(%a) : (tensor<f32>) -> tensor<f32>
            %second, %c1 = tf_executor.island wraps "tf.Sin"(%b) : (tensor<f32>) -> tensor<f32>
            tf_executor.fetch %first, %c1 : tensor<f32>, !tf_executor.control
          }
          return %0 : tensor<f32>
        }
    """

    legacy_graph_export: bool = True

    def run(self, function: Function) -> None:
        for group, (island, replicate) in enumerate(alone_in_islands(function, Replicate)):
            replicas = [_replica(island, replicate, replica) for replica in range(replicate.n)]
            by_result = zip(*(replica.outputs for replica in replicas), strict=True)
            replace_by_branches(island, replicas, [output for outputs in by_result for output in outputs])
            if self.legacy_graph_export:
                pin_unused(replicas)
            else:
                label_and_split(replicas, replicate, f"r{group}")


def _replica(island: Island, replicate: Replicate, replica: int) -> Island:
    body = replicate.regions[0].clone().block
    for argument, copy in zip(replicate.body.arguments, body.arguments, strict=True):
        copy.replace_uses(replicate.operands_of(argument)[replica])
    branch = branch_island(island, replicate, body)
    body.terminator.erase()
    for op in branch.walk():
        if op.has(NeedsReplicaId):
            op[NeedsReplicaId.ATTRIBUTE] = replica
        if op.name == "tf._TPUDeviceOrdinalPlaceholder":
            op.replace_with(constant(Builder.before(op), _device_ordinal(op, replicate, replica), I64))
        elif (alias := op.get("device")) in replicate.devices:
            op["device"] = replicate.devices[alias][replica]
    return branch


def _device_ordinal(placeholder: Op, replicate: Replicate, replica: int) -> int:
    alias = core_alias(placeholder.require("logical_core", int))
    if alias not in replicate.devices:
        raise placeholder.error(f"stands for the number of {alias}, which the replicate op's 'devices' does not list")
    device = parse_device(name := replicate.devices[alias][replica])
    if device is None or device.id is None:
        raise placeholder.error(f"stands for the number of the device '{name}', which has none")
    return device.id
