"""The named pipelines. The three with TensorFlow's names run its passes in its order."""

from workbench.analysis.jit_compile import ignored_checks
from workbench.dialects.tf_executor.ops import V1_CONTROL_FLOW
from workbench.ir import Module

CLUSTERING = "tf-replicated-clustering-bridge-v2"
RUNTIME_LOWERING = "tfrt-lower-cluster-to-runtime-ops-tpu"
EXPORT = "tf-dialect-to-executor-v2"
PLACEMENT = "workbench-placement"

PIPELINES: dict[str, list[str]] = {
    # A program without TPU annotations gets its clusters here, and is then ready for the bridge.
    PLACEMENT: [
        "tf-executor-graph-pruning",
        "tf-executor-to-functional-conversion",
        "tf-guarantee-all-funcs-one-use",
        "tf-shape-inference",
        "tf-functional-control-flow-to-regions",
        "inline{default-pipeline=}",
        "workbench-prove-shapes",
        "canonicalize",
        "workbench-simplify-control-flow",
        "workbench-place-by-policy",
    ],
    CLUSTERING: [
        "tf-tpu-validate-inputs",
        "tf-canonicalize-compile-and-replicate-attributes",
        "tf-executor-graph-pruning{ops-to-preserve=tf.TPUReplicateMetadata,tf.TPUCompilationResult,tf.TPUReplicatedOutput}",
        "tf-executor-to-functional-conversion",
        "tf-guarantee-all-funcs-one-use",
        "tf-shape-inference",
        "tf-tpu-partitioned-op-conversion",
        "tf-tpu-reorder-replicate-partitioned-inputs",
        "tf-decompose-reduce-dataset",
        "tf-embedding-pipelining",
        "tf-embedding-sequencing",
        "tf-tpu-cluster-formation",
        "tf-guarantee-all-funcs-one-use",
        "tf-tpu-cleanup-cluster-attributes",
        # Launches keep ops on their devices while they are rewritten.
        "tf-device-attribute-to-launch",
        "canonicalize",
        "tf-device-decompose-resource-ops-in-cluster",
        "workbench-expose-variable-updates",
        "tf-tpu-host-computation-expansion",
        "tf-tpu-update-embedding-enqueue-op-inputs",
        "tf-launch-to-device-attribute{legacy-graph-export=true}",
        "tf-functional-control-flow-to-regions",
        "inline",
        "tf-drop-while-shape-invariant-in-device-cluster",
        "tf-shape-inference",
        "canonicalize",
        "tf-tpu-cleanup-cluster-attributes",
        "tf-resource-op-lifting",
        "canonicalize",
        "cse",
        "tf-merge-control-flow",
        "tf-mark-ops-for-outside-compilation",
        "tf-extract-head-tail-outside-compilation",
        "tf-extract-outside-compilation",
        "verify-no-outside-compilation-markers",
        "tf-device-constant-sinking",
        "tf-resource-device-inference",
        "tf-hoist-broadcast-read",
        "tf-xla-broadcast",
        "tf-device-cluster-outlining",
        "tf-tpu-resource-read-for-write",
        "tf-device-mark-input-output-aliases",
        "tf-tpu-sharding-identification",
        "tf-tpu-resource-partition",
        "tf-annotate-parameter-replication",
        "tf-rewrite-tpu-embedding-ops",
        "tf-tpu-annotate-dynamic-shape-inputs",
        "tf-hoist-replicate-invariant-resource-writes",
        "verify-clustering-pass",
    ],
    RUNTIME_LOWERING: [
        "tf-tpu-rewrite",
        "symbol-dce",
        "tf-replicate-invariant-op-hoisting",
        "tf-embedding-program-key",
        "tf-tpu-merge-variables-with-execute",
        "tf-extract-tpu-copy-with-dynamic-shape-op",
        "tf-tpu-colocate-composite-resource-ops",
        "tf-tpu-variable-runtime-reformatting",
    ],
    EXPORT: [
        "tf-region-control-flow-to-functional",
        "tf-functional-to-executor-conversion",
        "tf-executor-split-into-island-per-op",
        "tf-replicate-to-island{legacy-graph-export=false}",
        "tf-replica-id-to-device-ordinal",
        "tf-parallel-execute-to-islands{legacy-graph-export=false}",
        "tf-launch-to-device-attribute{legacy-graph-export=false}",
        "tf-executor-update-control-dependencies",
        "tf-tpu-device-propagation",
        "tf-tpu-colocate-splits",
        "symbol-dce",
        "tf-executor-graph-pruning",
        "tf-verify-for-export",
    ],
}


def default_pipeline(module: Module) -> list[str]:
    """The pipelines that remain for `module`, judging by how far it has come: it may be any stage of a dump."""
    ops = list(module.snapshot().walk())
    names = {op.name for op in ops}
    if any(name.startswith(("stablehlo.", "mhlo.", "chlo.", "xla_hlo.", "hlo.")) for name in names):
        return []
    if any("input_sharding_configuration" not in op.attributes for op in ops if op.name == "tf_device.cluster_func"):
        clustering = PIPELINES[CLUSTERING]
        remaining = [*clustering[clustering.index("tf-device-cluster-outlining") :], RUNTIME_LOWERING, EXPORT]
    elif names & {"tf_device.cluster_func", "tf_device.launch_func"}:
        remaining = [RUNTIME_LOWERING, EXPORT]
    elif "tf._TPUCompileMlir" in names:
        return [] if "tf_executor.graph" in names else [EXPORT]
    elif names & {"tf.TPUReplicateMetadata", "tf_device.cluster"}:
        remaining = [CLUSTERING, RUNTIME_LOWERING, EXPORT]
    else:
        remaining = [PLACEMENT, CLUSTERING, RUNTIME_LOWERING, EXPORT]
    raising = ["workbench-raise-v1-control-flow"] * (not names.isdisjoint(V1_CONTROL_FLOW))
    dropping = ["workbench-drop-checks-under-jit"] * (PLACEMENT in remaining and bool(ignored_checks(module)))
    return ["workbench-add-default-devices", *raising, *dropping, *remaining]
