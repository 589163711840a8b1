from dataclasses import dataclass

from workbench.analysis.clusters import create_clusters, find_clusters
from workbench.analysis.policies import find_policy
from workbench.analysis.side_effects import SideEffects
from workbench.dialects.tf_device import Cluster
from workbench.ir import Module
from workbench.passes import ModulePass, register_pass

_OUTSIDE_REACH = (Cluster.NAME, "tf_executor.graph")


@register_pass("tf-cluster-ops-by-policy")
@dataclass(frozen=True)
class ClusterOpsByPolicy(ModulePass):
    """Put the ops that a policy accepts in clusters, and record why each other op is left out.

    `policy` is `xla` or a name given to `register_policy`. A cluster of fewer than `min-cluster-size` ops is not made.

    Before:
        func.func @main(%x: tensor<4xf32>) -> tensor<4x!tf_type.string> {
          %0 = "tf.Exp"(%x) : (tensor<4xf32>) -> tensor<4xf32>
          %1 = "tf.Neg"(%0) : (tensor<4xf32>) -> tensor<4xf32>
          %2 = "tf.AsString"(%1) : (tensor<4xf32>) -> tensor<4x!tf_type.string>
          return %2 : tensor<4x!tf_type.string>
        }

    After:
        func.func @main(%x: tensor<4xf32>) -> tensor<4x!tf_type.string> {
          %cluster = "tf_device.cluster"() ({
            %0 = "tf.Exp"(%x) : (tensor<4xf32>) -> tensor<4xf32>
            %1 = "tf.Neg"(%0) : (tensor<4xf32>) -> tensor<4xf32>
            tf_device.return %1 : tensor<4xf32>
          }) {policy = "xla"} : () -> tensor<4xf32>
          %2 = "tf.AsString"(%cluster) : (tensor<4xf32>) -> tensor<4x!tf_type.string>
          return %2 : tensor<4x!tf_type.string>
        }
    """

    policy: str = "xla"
    min_cluster_size: int = 1

    def run(self, module: Module) -> None:
        policies, side_effects = find_policy(self.policy), SideEffects(module)
        blocks = [block for function in module.functions for block in function.regions[0].blocks]
        for block in blocks:
            clusters = []
            for cluster in find_clusters(block, policies, side_effects=side_effects):
                if len(cluster.ops) >= self.min_cluster_size:
                    clusters.append(cluster)
                    continue
                for op in cluster.ops:
                    op.explain(f"stays on the host: its cluster would have fewer than {self.min_cluster_size} ops")
            create_clusters(clusters, {"policy": self.policy}, side_effects)
            holders = [op for op in block.ops if op.name not in _OUTSIDE_REACH]
            blocks += [inner for op in holders for inner in op.blocks]
