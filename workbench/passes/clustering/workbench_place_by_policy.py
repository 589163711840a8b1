from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from workbench.analysis.clusters import Cluster, create_clusters, find_clusters
from workbench.analysis.constraints import ConstraintSet, Needs
from workbench.analysis.device_support import why_unsupported
from workbench.analysis.disjoint_sets import DisjointSets
from workbench.analysis.jit_compile import is_jit_compiled
from workbench.analysis.policies import PolicySet, Refusal, UnprovenShapes, find_policy, policy
from workbench.analysis.policies_xla import XLA
from workbench.analysis.resource_aliases import Resource, ResourceAliases
from workbench.analysis.side_effects import SideEffects
from workbench.analysis.tensor_lists import Families
from workbench.analysis.value_flow import ops_run_by
from workbench.dialects import tf, tf_device
from workbench.ir import I1, Block, Function, Journal, Module, Op, Type, Value, is_integer
from workbench.ir.frozen import BIG_BYTES
from workbench.ops.control_flow import Branch, Call, ControlFlow, Loop, forwarded_from
from workbench.ops.definition import VALUE, definition
from workbench.ops.interfaces import Collective, Forwards, Reads
from workbench.ops.padded.rules import is_padded_selection
from workbench.ops.stores import StoreOp, is_store
from workbench.passes import ModulePass, register_pass
from workbench.passes.clustering.trial_legalization import compiles_for_some_values, legalization_failure
from workbench.passes.control_flow.loop_conditions import normalize_loops

_PLACED_OPS = (
    tf_device.Cluster.NAME,
    tf_device.CLUSTER_FUNC,
    tf_device.LAUNCH_FUNC,
    "tf.TPUReplicateMetadata",
    "tf._TPUCompileMlir",
)
_ANNOTATIONS = ("_tpu_replicate", "_replication_info", "_xla_compile_device_type")
_LARGEST_COUNTER = 8
_NEEDLESS_COPY = "reads a big variable that its cluster would only copy out"

_ONE_TPU_CORE = {
    "_xla_compile_device_type": "TPU",
    "allow_soft_placement": False,
    "device_assignment": [],
    "num_cores_per_replica": 1,
    "step_marker_location": "",
    "topology": "",
    "use_spmd_for_xla_partitioning": False,
}


@register_pass("workbench-place-by-policy")
@dataclass(frozen=True)
class PlaceByPolicy(ModulePass):
    """Put what `policy` accepts of a program without TPU annotations on the device, in as few clusters as can be.

    A list, an optional, a stack or a TensorArray never crosses a cluster's edge. Those and control flow are placed only
    if a trial shows that they compile.
    A cluster that would only move values or count stays on the host, unless the program has no other.
    So does the read of a big variable that only ops outside its cluster use.
    Control flow that stays on the host gets clusters inside it. Under the `xla` policy, a function with
    `jit_compile=True` becomes one cluster if it compiles as one.

    Before:
        func.func @main(%x: tensor<4xf32>, %y: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
          %0 = "tf.Exp"(%x) : (tensor<4xf32>) -> tensor<4xf32>
          %1 = "tf.Neg"(%y) : (tensor<4xf32>) -> tensor<4xf32>
          return %0, %1 : tensor<4xf32>, tensor<4xf32>
        }

    After:
        func.func @main(%x: tensor<4xf32>, %y: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
          %cluster:2 = "tf_device.cluster"() ({
            %0 = "tf.Exp"(%x) : (tensor<4xf32>) -> tensor<4xf32>
            %1 = "tf.Neg"(%y) : (tensor<4xf32>) -> tensor<4xf32>
            tf_device.return %0, %1 : tensor<4xf32>, tensor<4xf32>
          }) {_replication_info = "placed_0", _xla_compile_device_type = "TPU", allow_soft_placement = false, device_assignment = [], num_cores_per_replica = 1 : i64, policy = "xla", step_marker_location = "", topology = "", use_spmd_for_xla_partitioning = false} : () -> (tensor<4xf32>, tensor<4xf32>)
          return %cluster#0, %cluster#1 : tensor<4xf32>, tensor<4xf32>
        }
    """

    policy: str = "xla"

    def run(self, module: Module) -> None:
        policies = find_policy(self.policy)
        if any(op.name in _PLACED_OPS or any(name in op for name in _ANNOTATIONS) for op in module.walk()):
            return
        normalize_loops(module)
        _forward_handles(module)
        side_effects = SideEffects(module)
        entries = [
            function.body for function in module.functions if function.is_public or "tf.entry_function" in function
        ]
        blocks, planned = list(entries), dict[Block, list[Cluster]]()
        for block in blocks:
            if block not in planned:
                planned[block] = _plan(block, policies, side_effects)
                clustered = {op for cluster in planned[block] for op in cluster.ops}
                on_host = [op for op in block.ops if op.has(ControlFlow) and op not in clustered]
                blocks += [body for op in on_host for body in ControlFlow.cast(op).blocks]

        if any(_does_work(cluster) for clusters in planned.values() for cluster in clusters):
            planned = {block: [*filter(_is_worthwhile, clusters)] for block, clusters in planned.items()}
        elif not any(planned.values()):
            planned = {block: _returned_constants(block, policies) for block in entries}
        made = [op for clusters in planned.values() for op in create_clusters(clusters, _ONE_TPU_CORE, side_effects)]
        for number, op in enumerate(made):
            op.update({"_replication_info": f"placed_{number}", "policy": self.policy})


def _forward_handles(module: Module) -> None:
    """Use each variable by its own handle, so that no handle has to leave a cluster."""
    for op in module.walk(*Forwards.names(), *Loop.names()):
        handles = [result for result in op.results if tf.is_resource(result.type)]
        for handle in handles:
            handle.replace_uses(forwarded_from(handle), where=lambda user: user.dialect == "tf")
        if handles and op.has(Forwards) and not op.is_used:
            op.erase("its users take the variable's handle directly")


def _plan(block: Block, policies: PolicySet, side_effects: SideEffects) -> list[Cluster]:
    barred = dict(_variable_objections(block, side_effects.aliases))
    groups = _container_groups(block)
    group_of = {op: members for members in map(set, groups) for op in members}
    for group in groups:
        if reason := _list_objection(group, block):
            barred |= dict.fromkeys(group, reason)

    @policy()
    def placeable(op: Op, results: ConstraintSet) -> Needs | Refusal:
        verdict = policies.match(op, results)
        if isinstance(verdict, UnprovenShapes):  # The trial decides.
            verdict = verdict.needs
        if isinstance(verdict, Refusal) or op in barred:
            return verdict if isinstance(verdict, Refusal) else Refusal(barred[op])
        # It also decides whether the groups know the values that they need of each other.
        return {value: need for value, need in verdict.items() if not (op in group_of and value.op in group_of)}

    untried = [group for group in groups if any(map(_needs_trial, ops_run_by(group)))]
    while True:
        with Journal().recording() as attempt:
            clusters = find_clusters(
                block, PolicySet(placeable), connected=False, side_effects=side_effects, with_constraints=False
            )
        homes = {op: number for number, cluster in enumerate(clusters) for op in cluster.ops}
        torn = [group for group in groups if len({homes.get(op) for op in group}) > 1]
        placed = [group for group in untried if all(op in homes for op in group)]
        trials = [(group, legalization_failure(_with_shape_sources(group, group_of, homes))) for group in placed]
        failed = {op: reason for group, reason in trials if reason for op in group}
        failed |= {op: _NEEDLESS_COPY for op in homes if _is_big_read(op) and not _has_user_at_home(op, homes)}
        if not torn and not failed:
            break
        untried = [group for group in untried if not all(op in homes for op in group)]
        for group in torn:
            apart = next((op for op in group if op not in homes), group[-1])
            barred |= dict.fromkeys(
                group, f"shares {_container_noun(group)} with {apart.name}, which cannot be in its cluster"
            )
        barred |= failed
    if policies is XLA and _must_be_whole(block, clusters):
        return [_whole(block)]
    for op in block.ops:
        for reason in attempt.reasons.get(op.id, ()):
            op.explain(reason)
    return clusters


def _is_big_read(op: Op) -> bool:
    if not (op.has(Reads) and len(op.operands) == len(op.results) == 1 and (type_ := op.result.type).dtype is not None):
        return False
    return (type_.size or 0) * type_.dtype.itemsize >= BIG_BYTES


def _has_user_at_home(op: Op, homes: Mapping[Op, int]) -> bool:
    users = filter(None, map(op.block.ancestor_of, op.users))
    return any(homes.get(user) == homes[op] for user in users)


def _must_be_whole(block: Block, clusters: list[Cluster]) -> bool:
    """Whether `block` is that of a `jit_compile=True` function which `clusters` split, though it compiles as one."""
    function, ops = block.parent, block.ops_without_terminator
    if not (isinstance(function, Function) and is_jit_compiled(function)):
        return False
    clustered = {op for cluster in clusters for op in cluster.ops}
    left = [op for op in ops if op not in clustered and not (op.results and tf.is_constant(op.results[0]))]
    edge = [value.type for value in (*block.arguments, *block.terminator.operands)]
    if (len(clusters) <= 1 and not left) or any(map(tf.is_variant, edge)):
        return False
    if any(_variable_objections(block, ResourceAliases(Module.around(function)))):
        return False
    inner = [op for op in ops_run_by(ops) if op is not op.block.last and not op.has(ControlFlow)]
    if any((why_unsupported(op) and not is_padded_selection(op)) or op.has(Collective) for op in inner):
        return False
    return not legalization_failure(ops, pads=True) or compiles_for_some_values(ops)


def _whole(block: Block) -> Cluster:
    for op in ops_run_by(block.ops_without_terminator):
        op.discard("device")
    for op in block.ops_without_terminator:
        op.explain("is on the device: its function has jit_compile=True, and compiles as one program")
    return Cluster(block.ops_without_terminator)


def _needs_trial(op: Op) -> bool:
    """Whether `op` may run on the host and yet not compile, though each op that it holds has a kernel."""
    if op.has(Call):
        return any(map(tf.is_resource, op.operand_types))
    return op.has(Branch) or op.has(Loop) or any(map(_is_container, op.results))


def _variable_objections(block: Block, aliases: ResourceAliases) -> Iterator[tuple[Op, str]]:
    """A cluster reads its variables before it starts and writes them when it ends, one for each handle."""
    first_handles: dict[Resource, Value] = {}
    for op in block.ops:
        if (access := StoreOp.of(op)) and not access.makes and not is_store(op.operands[0]):
            yield op, f"works on a {access.NOUN} from the host"
        for handle in _inputs(op, _is_variable):
            others = [first_handles.setdefault(resource, handle) for resource in aliases.resources(handle)]
            if aliases.is_unknown(handle) or any(other is not handle for other in others):
                yield op, "uses a handle that may refer to the same variable as another"
        assigned = (nested.operands[0] for nested in (op, *op.walk()) if nested.name == "tf.AssignVariableOp")
        if any(handle.producer("tf.VarHandleOp") for handle in assigned):
            yield op, "may give a variable its first value, and a device can only update one that has a value"
        if any(_is_variable(result) and result.is_used for result in op.results):
            yield op, "gives a variable's handle, which cannot leave a device"


def _is_variable(value: Value) -> bool:
    return tf.is_resource(value.type) and not is_store(value)


def _is_container(value: Value) -> bool:
    return tf.is_variant(value.type) or is_store(value)


def _container_noun(group: list[Op]) -> str:
    return next((f"a {access.NOUN}" for access in map(StoreOp.of, group) if access), "a list or an optional")


def _inputs(op: Op, is_wanted: Callable[[Value], bool]) -> list[Value]:
    return list(filter(is_wanted, op.inputs))


def _container_groups(block: Block) -> list[list[Op]]:
    """The ops that hand lists, optionals and stores to each other, or use them inside. Each group goes to one place."""
    sets, members = DisjointSets[Op](), []
    for op in block.ops:
        used = _inputs(op, _is_container)
        if used or op.has(ControlFlow) or any(map(_is_container, op.results)):
            members.append(op)
        for value in used:
            if value.op and value.block is block:
                sets.join(op, value.op)
    return sets.groups(members)


def _with_shape_sources(group: list[Op], group_of: Mapping[Op, set[Op]], homes: Mapping[Op, int]) -> list[Op]:
    """Return `group`, and the ops of its cluster that decide shapes or sizes which its inputs do not declare."""
    found, pending = set(group), list(group)
    for op in pending:
        for value in _inputs(op, lambda value: value.op not in found):
            is_size = is_integer(value.type) and (op not in group_of or _is_read_from_container(value))
            if value.op and (is_size or not value.type.is_static) and homes.get(value.op) == homes[group[0]]:
                sources = group_of.get(value.op, {value.op})
                found.update(sources)
                pending += sources
    return group if len(found) == len(group) else [op for op in group[0].block.ops if op in found]


def _is_read_from_container(value: Value) -> bool:
    return value.op is not None and not value.op.has(ControlFlow) and any(map(_is_container, value.op.operands))


def _list_objection(group: list[Op], block: Block) -> str | None:
    if any(value.op is None or value.block is not block for op in group for value in _inputs(op, _is_container)):
        return f"works on {_container_noun(group)} from the host"
    families = Families(ops_run_by(group))
    for op, reason in (*families.misuses(), *families.run_time_lengths()):
        return f"shares a list or an optional with {op.name}, which {reason}"
    return None


def _does_work(cluster: Cluster) -> bool:
    computing = [op for op in cluster.ops if not _only_moves(op)]
    types = {type_ for op in computing for type_ in (*op.operand_types, *op.result_types)}
    return any(op.has(ControlFlow) for op in computing) or not all(map(_is_counter, types))


def _only_moves(op: Op) -> bool:
    """Whether `op` hands values on, or reads their shapes, without computing on their elements."""
    defined = definition(op.name)
    reads_shapes = bool(defined.needs) and VALUE not in defined.needs.values() and is_integer(op.results[0].type)
    return op.has(Forwards) or reads_shapes or (defined.forwards and not any(map(_is_container, op.operands)))


def _is_counter(type_: Type) -> bool:
    is_whole = is_integer(type_) or type_.element is I1
    return is_whole and type_.size is not None and type_.size <= _LARGEST_COUNTER


def _is_worthwhile(cluster: Cluster) -> bool:
    if not (does_work := _does_work(cluster)):
        for op in cluster.ops:
            op.explain("stays on the host: its cluster would only move values or count, which is not worth a launch")
    return does_work


def _returned_constants(block: Block, policies: PolicySet) -> list[Cluster]:
    """A program that has been folded away altogether still runs on the device."""
    constants = {value.op for value in block.terminator.operands if tf.is_constant(value)}
    ops = [op for op in block.ops if op in constants and not isinstance(policies.match(op, ConstraintSet()), Refusal)]
    return [Cluster(ops)] if ops else []
