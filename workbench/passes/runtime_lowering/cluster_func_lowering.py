"""From a `tf_device.cluster_func` to one compile op, and an execute op on each logical core."""

from collections.abc import Sequence

import farmhash

from workbench.analysis.devices import core_alias, host_alias
from workbench.analysis.devices_of_clusters import Placement, place
from workbench.dialects.tf.execution import ASSERT_COMPILED, COMPILE, EXECUTE
from workbench.dialects.tf.replication import PARTITIONED_INPUT
from workbench.dialects.tf_device import RETURN, Launch, ParallelExecute, Replicate
from workbench.ir import STRING, Block, Builder, Module, Op, TensorType, Type, Value, callee, erase_all
from workbench.ir.embedding import embed, embedded_bytes
from workbench.passes.partitioning.shardings import INPUT_SHARDINGS, OUTPUT_SHARDINGS, Sharding
from workbench.passes.runtime_lowering.compilation import (
    STATUS,
    deliver_status,
    dynamic_shapes,
    embedded_module,
    spell_metadata,
)
from workbench.passes.runtime_lowering.compile_metadata import cluster_metadata, shardings
from workbench.passes.runtime_lowering.distribution import (
    collect_output,
    holders,
    inputs_by_core,
    require_adjacent_partitions,
)
from workbench.passes.runtime_lowering.tiling import tile_type
from workbench.protos import TPUCompileMetadataProto

_PROGRAM_KEY = TensorType([3], STRING)
_KEY_PLACEHOLDER = "tf._XlaCompileMlirPlaceholderProgramKey"


def lower_cluster_func(cluster: Op, placeholders: Sequence[Op], *, text_metadata: bool) -> None:
    """`placeholders` are the `tf.TPUCompilationResult` ops of this cluster."""
    outer = _parallel_execute(cluster) or cluster
    require_adjacent_partitions(cluster, outer.results)
    placement = place(cluster)
    inputs = shardings(cluster, INPUT_SHARDINGS, len(cluster.operands))
    outputs = shardings(cluster, OUTPUT_SHARDINGS, len(cluster.results))
    metadata = cluster_metadata(cluster, callee(cluster, "func"), placement, inputs, outputs)

    builder = Builder.before(outer, cluster)
    status, *keys = _compile(builder, cluster, metadata, placement.compiler, text_metadata)
    _assert_success(builder, status, placeholders, placement.compiler)
    for placeholder in outer.walk(_KEY_PLACEHOLDER):
        placeholder.replace_with(keys[0], "the program's real key is known now")

    operands = inputs_by_core(builder, cluster, inputs, len(keys))
    programs = zip(operands, keys, _execution_devices(cluster, placement), strict=True)
    partitioned = dict.fromkeys(op for value in cluster.operands if (op := value.producer(PARTITIONED_INPUT)))
    _execute(builder, cluster, outer, [([*values, key], device) for values, key, device in programs], outputs)
    erase_all([op for op in partitioned if not op.is_used], "each core is given its own part")
    for placeholder in placeholders:
        deliver_status(placeholder, status)


def _parallel_execute(cluster: Op) -> ParallelExecute | None:
    """The op that runs the cluster beside its outside-compiled parts."""
    parallel = cluster.enclosing(ParallelExecute)
    if parallel and (cluster.parent is not parallel or cluster.block.ops_without_terminator != [cluster]):
        raise cluster.error(f"must be all that its region of a {parallel.name} does")
    return parallel


def _compile(
    builder: Builder, cluster: Op, metadata: TPUCompileMetadataProto, device: str, text_metadata: bool
) -> tuple[Value, ...]:
    module = Module.around(cluster)
    name = f"module_{module.get('sym_name', 'unknown_graph')}"
    text = embed(embedded_module(cluster, {"sym_name": name, "tf.versions": module.require("tf.versions")}), end="\n")
    metadata.mlir_fingerprint = farmhash.fingerprint64(embedded_bytes(text))
    attributes = {"metadata": spell_metadata(metadata, as_text=text_metadata), "mlir_module": text}
    types = [STATUS, *[_PROGRAM_KEY] * metadata.num_cores_per_replica]
    compile_op = builder.op(COMPILE, dynamic_shapes(builder, cluster.operands), types, attributes)
    cluster.record_replacement(compile_op)
    return Launch.around(compile_op, device).results


def _assert_success(builder: Builder, status: Value, placeholders: Sequence[Op], device: str) -> None:
    for placeholder in placeholders:
        # The graph may be asked for this node by name, so one with its location has to remain.
        identity = Builder(builder.block, builder.anchor, placeholder)
        status = identity.value("tf.Identity", [status], STATUS, {"device": placeholder.get("device") or device})
    Launch.around(builder.op(ASSERT_COMPILED, [status]), device)


def _execution_devices(cluster: Op, placement: Placement) -> list[str]:
    """A device for each logical core. Under replication these are aliases, which the replicate op is told of."""
    cores = range(len(placement.cores[0]))
    if (replicate := cluster.enclosing(Replicate)) is None:
        return [placement.devices_of(core)[0] for core in cores]
    hosts = {host_alias(core): placement.hosts_of(core) for core in cores}
    replicate["devices"] = {core_alias(core): placement.devices_of(core) for core in cores} | hosts
    return [core_alias(core) for core in cores]


def _execute(
    builder: Builder,
    cluster: Op,
    outer: Op,
    programs: Sequence[tuple[Sequence[Value], str]],
    outputs: Sequence[Sharding],
) -> None:
    """Replace `outer`, the cluster or its parallel_execute. `programs` has each core's operands and device."""
    types: list[list[Type]] = [[] for _ in programs]
    places: list[list[tuple[int, int]]] = []
    for result, sharding in zip(cluster.results, outputs, strict=True):
        cores = holders(cluster, sharding, len(programs), f"output {result.index}")
        places.append([(core, len(types[core])) for core in cores])
        for core in cores:
            types[core].append(tile_type(cluster, result.type, sharding.splits))

    launches = []
    for (operands, device), core_types in zip(programs, types, strict=True):
        execute = builder.op(EXECUTE, operands, core_types)
        cluster.record_replacement(execute)
        launches.append(Launch.around(execute, device))

    returned = cluster.results if outer is cluster else cluster.block.terminator.operands
    wholes, by_core = _run_together(cluster, outer, launches)
    for whole, value in zip(wholes, returned, strict=True):
        if value.op is cluster:
            parts = [by_core[core][index] for core, index in places[value.index]]
            collect_output(builder, whole, parts, outputs[value.index])
        else:
            whole.replace_uses(value)
    outer.erase()


def _run_together(
    cluster: Op, outer: Op, launches: Sequence[Launch]
) -> tuple[Sequence[Value], list[tuple[Value, ...]]]:
    """Put the cores and the host's regions side by side. Returns the cluster's results and each core's, outside."""
    old_blocks, old_results = [cluster.block], [cluster.results]
    if isinstance(outer, ParallelExecute):
        old_blocks, old_results = outer.blocks, [outer.results_of(index) for index in range(len(outer.regions))]
    at = old_blocks.index(cluster.block)
    wholes = old_results.pop(at)
    if len(launches) == 1 and not old_results:
        return wholes, [launches[0].results]

    core_blocks = [Block() for _ in launches]
    for block, launch in zip(core_blocks, launches, strict=True):
        Builder.at_end(block, cluster).op(RETURN, block.append(launch).results)
    blocks = [*old_blocks[:at], *core_blocks, *old_blocks[at + 1 :]]
    parallel = ParallelExecute.build(Builder.before(outer), blocks)
    if outer is not cluster:
        parallel.attributes = outer.attributes
        outer.record_replacement(parallel)
    results = [parallel.results_of(index) for index in range(len(blocks))]
    for olds, news in zip(old_results, results[:at] + results[at + len(launches) :], strict=True):
        for old, new in zip(olds, news, strict=True):
            old.replace_uses(new)
    return wholes, results[at : at + len(launches)]
