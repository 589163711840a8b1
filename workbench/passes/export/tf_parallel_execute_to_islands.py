from collections import defaultdict
from dataclasses import dataclass
from itertools import count

from workbench.dialects.tf_device import ParallelExecute
from workbench.dialects.tf_executor.parallel_ids import PARALLEL_IDS
from workbench.ir import Function
from workbench.passes import FunctionPass, register_pass
from workbench.passes.export.branches import (
    alone_in_islands,
    branch_island,
    label_and_split,
    pin_unused,
    replace_by_branches,
)


@register_pass("tf-parallel-execute-to-islands")
@dataclass(frozen=True)
class ParallelExecuteToIslands(FunctionPass):
    """Make an island of each region of a `tf_device.parallel_execute`.

    With `legacy-graph-export`, the graph fetches the islands that nothing uses. Without, each op gets an
    island and `_parallel_execution_ids`, from which control edges are worked out later.

    Before:
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %0 = tf_executor.graph {
            %output, %control = tf_executor.island {
              %1 = "tf_device.parallel_execute"() ({
                "tf.OutfeedEnqueue"(%x) : (tensor<f32>) -> ()
                tf_device.return
              }, {
                %sine = "tf.Sin"(%x) : (tensor<f32>) -> tensor<f32>
                tf_device.return %sine : tensor<f32>
              }) : () -> tensor<f32>
              tf_executor.yield %1 : tensor<f32>
            }
            tf_executor.fetch %output : tensor<f32>
          }
          return %0 : tensor<f32>
        }

    After:
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %0 = tf_executor.graph {
            %sent = tf_executor.island wraps "tf.OutfeedEnqueue"(%x) : (tensor<f32>) -> ()
            %sine, %control = tf_executor.island wraps "tf.Sin"(%x) : (tensor<f32>) -> tensor<f32>
            tf_executor.fetch %sine, %sent : tensor<f32>, !tf_executor.control
          }
          return %0 : tensor<f32>
        }
    """

    legacy_graph_export: bool = True

    def run(self, function: Function) -> None:
        groups: defaultdict[object, count[int]] = defaultdict(count)  # Each replica numbers its own.
        for island, parallel in alone_in_islands(function, ParallelExecute):
            branches = [branch_island(island, parallel, block) for block in parallel.blocks]
            replace_by_branches(island, branches, [output for branch in branches for output in branch.outputs])
            if self.legacy_graph_export:
                pin_unused(branches)
            else:
                label_and_split(branches, parallel, f"p{next(groups[parallel.get(PARALLEL_IDS)])}")
