from collections import Counter
from collections.abc import Sequence

from workbench.analysis.side_effects import SideEffects
from workbench.dialects.tf.placement import OUTSIDE_COMPILATION
from workbench.dialects.tf_device import Cluster
from workbench.ir import Block, Builder, Module, Op
from workbench.ops.control_flow import If
from workbench.passes import ModulePass, register_pass


@register_pass("tf-merge-control-flow")
class MergeControlFlow(ModulePass):
    """Make one `tf.IfRegion` of those in a cluster that follow each other with the same predicate.

    It stands where the last of them stood, and the ops between them that depend on one move after it. Two stay apart
    if the second depends on such an op, or if they are not marked for the host alike.

    Before:
        func.func @main(%p: tensor<i1>, %x: tensor<f32>) -> tensor<f32> {
          %r = "tf_device.cluster"() ({
            %a = "tf.IfRegion"(%p) ({
              %sin = "tf.Sin"(%x) : (tensor<f32>) -> tensor<f32>
              "tf.Yield"(%sin) : (tensor<f32>) -> ()
            }, {
              "tf.Yield"(%x) : (tensor<f32>) -> ()
            }) {is_stateless = true} : (tensor<i1>) -> tensor<f32>
            %b = "tf.IfRegion"(%p) ({
              "tf.Yield"(%a) : (tensor<f32>) -> ()
            }, {
              %cos = "tf.Cos"(%a) : (tensor<f32>) -> tensor<f32>
              "tf.Yield"(%cos) : (tensor<f32>) -> ()
            }) {is_stateless = true} : (tensor<i1>) -> tensor<f32>
            tf_device.return %b : tensor<f32>
          }) : () -> tensor<f32>
          return %r : tensor<f32>
        }

    After:
        func.func @main(%p: tensor<i1>, %x: tensor<f32>) -> tensor<f32> {
          %r = "tf_device.cluster"() ({
            %b = "tf.IfRegion"(%p) ({
              %sin = "tf.Sin"(%x) : (tensor<f32>) -> tensor<f32>
              "tf.Yield"(%sin) : (tensor<f32>) -> ()
            }, {
              %cos = "tf.Cos"(%x) : (tensor<f32>) -> tensor<f32>
              "tf.Yield"(%cos) : (tensor<f32>) -> ()
            }) {is_stateless = true} : (tensor<i1>) -> tensor<f32>
            tf_device.return %b : tensor<f32>
          }) : () -> tensor<f32>
          return %r : tensor<f32>
        }
    """

    def run(self, module: Module) -> None:
        effects = SideEffects(module)
        for cluster in module.walk(Cluster):
            first_order = {op: position for position, op in enumerate(_branches(cluster))}
            for predicate, count in Counter(op.operands[0] for op in first_order).items():
                # Merging moves ops, so each group is found when its turn comes.
                remaining = [op for op in _branches(cluster) if op.operands[0] is predicate] if count > 1 else []
                while len(remaining) > 1:
                    members, dependents = _mergeable_prefix(remaining, effects)
                    del remaining[: len(members)]
                    if len(members) > 1:
                        _merge(sorted(members, key=first_order.__getitem__), members[-1], dependents)
                        effects = SideEffects(module)


def _branches(cluster: Cluster) -> list[Op]:
    return [op for op in cluster.walk(*If.names(), post_order=True) if op.regions]


def _mergeable_prefix(branches: Sequence[Op], effects: SideEffects) -> tuple[list[Op], list[Op]]:
    """Return the first of `branches` that can become one, and the ops between them that have to follow that."""
    first = branches[0]
    members, dependents = dict.fromkeys([first]), dict[Op, None]()
    for candidate in branches[1:]:
        if candidate.block is not first.block or candidate.get(OUTSIDE_COMPILATION) != first.get(OUTSIDE_COMPILATION):
            break
        op = next(reversed(members)).next
        while op and op is not candidate:
            if any(other in members or other in dependents for other in _awaited(op, effects)):
                dependents[op] = None
            op = op.next
        if blocker := next((other for other in _awaited(candidate, effects) if other in dependents), None):
            candidate.explain(f"it is not merged with the branch before it: {blocker.name} must run between them")
            break
        members[candidate] = None
    return list(members), [op for op in dependents if op.is_before(next(reversed(members)))]


def _awaited(op: Op, effects: SideEffects) -> list[Op]:
    return [*(value.op for value in op.inputs if value.op), *effects.predecessors(op)]


def _merge(members: Sequence[Op], last: Op, dependents: Sequence[Op]) -> None:
    first, blocks = members[0], [Block(), Block()]
    attributes = {
        name: first[name] for name in ("_then_func_name", "_else_func_name", OUTSIDE_COMPILATION) if name in first
    }
    attributes["is_stateless"] = all(member.get("is_stateless") for member in members)
    merged = Op.create(first.name, first.operands, (), attributes, blocks, origin=members, location=first.location)
    Builder.after(last).insert(merged)
    for op in reversed(dependents):
        op.move_after(merged)
        op.explain("it depends on a branch that was merged into a later one")
    for side, block in enumerate(blocks):
        Builder.at_end(block, first.regions[side].block.terminator).op("tf.Yield")
    for position, member in enumerate(members):
        sources = member.blocks
        for side, (source, block) in enumerate(zip(sources, blocks, strict=True)):
            block.extend(source.ops_without_terminator, before=block.terminator)
            for result, value in zip(member.results, source.terminator.operands, strict=True):
                for later in members[position + 1 :]:
                    result.replace_uses(value, inside=later.regions[side])
        for result in member.results:
            if result.is_used:
                result.replace_uses(merged.add_result(result.type))
                for source, block in zip(sources, blocks, strict=True):
                    block.terminator.operands += (source.terminator.operands[result.index],)
        member.record_replacement(merged)
        member.erase("it is merged with other branches on the same predicate")
