from workbench.analysis.devices_of_clusters import host_device
from workbench.analysis.side_effects import SideEffects
from workbench.dialects.tf import cast
from workbench.dialects.tf.placement import OUTSIDE_COMPILATION
from workbench.dialects.tf_device import Cluster, Launch, wrap
from workbench.ir import Builder, Module, Op, types_of
from workbench.ops.interfaces import Embedding
from workbench.ops.rewiring import erase_yielded, substitute
from workbench.passes import ModulePass, register_pass
from workbench.passes.outside_compilation.markers import MAP_MARKER, inputs, is_marked


@register_pass("tf-extract-head-tail-outside-compilation")
class ExtractHeadTailOutsideCompilation(ModulePass):
    """Launch on the host, before or after a cluster, the marked ops that need not run during it.

    Before:
        module attributes {tf.devices = ["/job:localhost/replica:0/task:0/device:CPU:0"]} {
          func.func @main(%x: tensor<f32>) -> tensor<f32> {
            %0 = "tf_device.cluster"() ({
              %sin = "tf.Sin"(%x) {_xla_outside_compilation = "0"} : (tensor<f32>) -> tensor<f32>
              %exp = "tf.Exp"(%sin) : (tensor<f32>) -> tensor<f32>
              tf_device.return %exp : tensor<f32>
            }) : () -> tensor<f32>
            return %0 : tensor<f32>
          }
        }

    After:
        module attributes {tf.devices = ["/job:localhost/replica:0/task:0/device:CPU:0"]} {
          func.func @main(%x: tensor<f32>) -> tensor<f32> {
            %head = "tf_device.launch"() ({
              %sin = "tf.Sin"(%x) : (tensor<f32>) -> tensor<f32>
              tf_device.return %sin : tensor<f32>
            }) {device = "/job:localhost/replica:0/task:0/device:CPU:0"} : () -> tensor<f32>
            %0 = "tf_device.cluster"() ({
              %exp = "tf.Exp"(%head) : (tensor<f32>) -> tensor<f32>
              tf_device.return %exp : tensor<f32>
            }) : () -> tensor<f32>
            return %0 : tensor<f32>
          }
        }
    """

    def run(self, module: Module) -> None:
        effects = SideEffects(module)
        ends = {cluster: _find_ends(cluster, effects) for cluster in module.walk(Cluster)}
        for cluster, (head, tail) in ends.items():
            if head:
                _launch(Builder.before(cluster), cluster, head, "before the cluster: it needs nothing from the device")
            if tail:
                _extract_tail(cluster, tail)
            if head or tail:
                _bypass_outside_values(cluster)


def _find_ends(cluster: Op, effects: SideEffects) -> tuple[list[Op], list[Op]]:
    """The marked ops that can go before the cluster, and those of the others that can go after it."""
    body = cluster.body
    # Before and after the cluster there are no shards to map over.
    marked = [op for op in body.ops_without_terminator if is_marked(op) and MAP_MARKER not in op]
    head: dict[Op | None, None] = {}
    for op in marked:
        producers = [value.op for value in inputs(op) if value.block is body]
        if all(other in head for other in (*producers, *_binding(op, effects.predecessors(op)))):
            head[op] = None
    tail: dict[Op | None, None] = {body.terminator: None}
    for op in reversed(marked):
        followers = (*map(body.ancestor_of, op.users), *_binding(op, effects.successors(op)))
        if op not in head and all(other in tail for other in followers):
            tail[op] = None
    return [op for op in marked if op in head], [op for op in marked if op in tail]


def _binding(op: Op, neighbours: list[Op]) -> list[Op]:
    """Those of the `neighbours` of `op` by effects that it cannot be moved past."""
    if op.has(Embedding):
        return []
    return [other for other in neighbours if not other.has(Embedding)]


def _launch(builder: Builder, cluster: Op, ops: list[Op], reason: str) -> Launch:
    for op in ops:
        op.discard(OUTSIDE_COMPILATION)
        op.explain(f"it runs on the host {reason}")
    return wrap(Launch, builder, ops, {"device": host_device(cluster)})


def _extract_tail(cluster: Op, tail: list[Op]) -> None:
    body, terminator = cluster.body, cluster.body.terminator
    launch = _launch(Builder.after(cluster), cluster, tail, "after the cluster: the device needs nothing from it")
    needed = [value for op in reversed(tail) for value in inputs(op) if value.block is body]
    returned = dict(zip(terminator.operands, cluster.results, strict=False))
    added = [value for value in dict.fromkeys(needed) if value not in returned]
    terminator.operands += tuple(added)
    returned.update(zip(added, cluster.add_results(types_of(added)), strict=True))
    substitute(launch.walk(), {value: returned[value] for value in needed})


def _bypass_outside_values(cluster: Op) -> None:
    """Stop returning what is made outside the cluster, and give its users the value itself."""
    pairs = zip(cluster.results, cluster.body.terminator.operands, strict=False)
    outside = {result: value for result, value in pairs if value.block is not cluster.body}
    for result, value in outside.items():
        is_later = value.op is not None and value.op is cluster.next
        result.replace_uses(cast(Builder.after(value.op if value.op and is_later else cluster), value, result.type))
    erase_yielded(cluster, [result.index for result in outside])
