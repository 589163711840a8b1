from workbench.dialects.tf import is_resource, is_string, is_variant
from workbench.dialects.tf.placement import OUTSIDE_COMPILATION
from workbench.dialects.tf_device import Cluster
from workbench.ir import Module, Op, Value
from workbench.ops.definition import definition
from workbench.ops.interfaces import PaddedByTensorFlow
from workbench.passes import ModulePass, register_pass
from workbench.passes.outside_compilation.host_ops import HostOps
from workbench.passes.outside_compilation.markers import inputs, is_marked, marked_ancestor
from workbench.passes.outside_compilation.selections import selections_for_the_host


@register_pass("tf-mark-ops-for-outside-compilation")
class MarkOpsForOutsideCompilation(ModulePass):
    """Mark for the host the ops of a cluster that the device cannot run.

    Without `allow_soft_placement` on the cluster, such an op is an error. Ops follow a marked op to the
    host if they share with it what cannot be transferred: a handle, a string or a data-dependent shape.
    An op such as `tf.Where` stays on the device, which pads its result, unless what takes that result cannot.

    Before:
        func.func @main(%x: tensor<f32>) {
          "tf_device.cluster"() ({
            %0 = "tf.Sin"(%x) : (tensor<f32>) -> tensor<f32>
            %1 = "tf.AsString"(%0) : (tensor<f32>) -> tensor<!tf_type.string>
            tf_device.return
          }) {allow_soft_placement = true} : () -> ()
          return
        }

    After:
        func.func @main(%x: tensor<f32>) {
          "tf_device.cluster"() ({
            %0 = "tf.Sin"(%x) : (tensor<f32>) -> tensor<f32>
            %1 = "tf.AsString"(%0) {_xla_outside_compilation = "auto0"} : (tensor<f32>) -> tensor<!tf_type.string>
            tf_device.return
          }) {allow_soft_placement = true} : () -> ()
          return
        }
    """

    def run(self, module: Module) -> None:
        host_ops = HostOps()
        for cluster in module.walk(Cluster):
            _mark_unsupported(cluster, host_ops)
            _mark_shape_followers(cluster)
            _mark_type_followers(cluster)
            while selections := selections_for_the_host(cluster):
                for op, reason in selections.items():
                    _follow(op, f"{op.name} {reason}")
                _mark_shape_followers(cluster)
                _mark_type_followers(cluster)
            for op in cluster.walk():
                if is_marked(op) and (ancestor := marked_ancestor(op)):
                    op.discard(OUTSIDE_COMPILATION)
                    op.explain(f"it goes to the host with the {ancestor.name} around it")


def _mark_unsupported(cluster: Op, host_ops: HostOps) -> None:
    is_soft, count = cluster.get("allow_soft_placement") is True, 0
    refused: list[tuple[Op, str]] = []
    for op in cluster.walk(post_order=True):
        if op.get(OUTSIDE_COMPILATION):
            op.explain("it runs on the host: the program asks for outside compilation")
        if not (reason := host_ops.reason(op)):
            continue
        if is_soft or op.has(PaddedByTensorFlow):
            op[OUTSIDE_COMPILATION] = f"auto{count}"
            op.explain(f"it runs on the host: {op.name} {reason}")
            count += 1
        elif not is_marked(op) and not marked_ancestor(op):
            refused.append((op, reason))
    if refused:
        (first, reason), *others = refused
        advice = "allow soft device placement, or ask for outside compilation, to run it on the host"
        error = first.error(f"cannot be compiled for the device: it {reason}; {advice}")
        for op, reason in others[:10]:
            error.note(f"'{op.name}' op also {reason}", op)
        raise error


def _mark_shape_followers(cluster: Op) -> None:
    """Keep on the host the values whose shapes depend on data, until a result has a known shape again."""
    sources: dict[Value, Op] = {}
    for op in cluster.walk(post_order=True):
        if op.next is None:
            continue
        yielded = [value for region in op.regions for block in region.blocks for value in block.terminator.operands]
        source = next((sources[value] for value in (*op.operands, *yielded) if value in sources), None)
        if source and not is_marked(op):
            _follow(op, f"it takes a shape that depends on the data of {source.name}, and XLA needs shapes in advance")
        if source or (is_marked(op) and _has_data_dependent_shape(op)):
            sources.update({result: source or op for result in op.results if not result.type.is_static})


def _has_data_dependent_shape(op: Op) -> bool:
    """Whether shapes that the results of `op` lack will still be unknown when its operands' are known."""
    is_determined = all(type_.is_static for type_ in op.operand_types)
    return op.has(PaddedByTensorFlow) or (bool(definition(op.name).host_only) and is_determined)


def _mark_type_followers(cluster: Op) -> None:
    queue, seen = list(filter(is_marked, cluster.walk())), set[Value]()
    for op in queue:
        for value in (*inputs(op), *op.results):
            if value not in seen:
                seen.add(value)
                for other in _bound_to(value):
                    if not is_marked(other) and cluster.contains(other) and not marked_ancestor(other):
                        _follow(other, f"it shares a {value.type}, which cannot be transferred, with {op.name} there")
                        queue.append(other)


def _bound_to(value: Value) -> list[Op]:
    """The ops that have to be on the host if one op that makes or uses `value` is."""
    is_made_there = value.op is not None and is_marked(value.op)
    if not (is_variant(value.type) or is_resource(value.type) or (is_string(value.type) and is_made_there)):
        return []
    return [op for op in (value.op, *value.users) if op and op.next]


def _follow(op: Op, reason: str) -> None:
    op[OUTSIDE_COMPILATION] = "auto"
    op.explain(f"it runs on the host: {reason}")
