from workbench.analysis.devices_of_clusters import core_count
from workbench.dialects.tf.replication import PARTITIONED_INPUT, PARTITIONED_OUTPUT
from workbench.dialects.tf.variables import ASSIGN, READ
from workbench.dialects.tf_device import CLUSTER_FUNC
from workbench.ir import Function, Module, Op, Value, callee
from workbench.passes import ModulePass, register_pass
from workbench.passes.partitioning.sharding_search import Found, ShardingSearch
from workbench.passes.partitioning.shardings import (
    INPUT_SHARDINGS,
    OUTPUT_SHARDINGS,
    REPLICATED,
    USES_SPMD,
    annotation,
    are_equivalent,
    on_core,
    read_sharding,
)

_Findings = list[Found | None]


@register_pass("tf-tpu-sharding-identification")
class IdentifyShardings(ModulePass):
    """Decide how each input and output of a cluster is spread over the cores of a replica.

    A partitioned input or output decides first, then the nearest annotation in the function, then the sharding of
    the argument or result that shares the value's buffer. The rest is replicated under SPMD, and on core 0 without.
    SPMD is turned off, and the annotations in the function ignored, if one of them does not fit it.

    Before:
        func.func @main(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
          %0 = "tf_device.cluster_func"(%x) {func = @step, num_cores_per_replica = 2, use_spmd_for_xla_partitioning = true} : (tensor<4x4xf32>) -> tensor<4x4xf32>
          return %0 : tensor<4x4xf32>
        }
        func.func private @step(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
          %0 = "tf.XlaSharding"(%x) {_XlaSharding = "{devices=[2,1]0,1}"} : (tensor<4x4xf32>) -> tensor<4x4xf32>
          %1 = "tf.MatMul"(%0, %0) : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
          return %1 : tensor<4x4xf32>
        }

    After:
        func.func @main(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
          %0 = "tf_device.cluster_func"(%x) {func = @step, input_sharding_configuration = ["{devices=[2,1]0,1}"], num_cores_per_replica = 2, output_sharding_configuration = [""], use_spmd_for_xla_partitioning = true} : (tensor<4x4xf32>) -> tensor<4x4xf32>
          return %0 : tensor<4x4xf32>
        }
        func.func private @step(%x: tensor<4x4xf32> {mhlo.sharding = "{devices=[2,1]0,1}"}) -> (tensor<4x4xf32> {mhlo.sharding = ""}) {
          %0 = "tf.XlaSharding"(%x) {_XlaSharding = "{devices=[2,1]0,1}"} : (tensor<4x4xf32>) -> tensor<4x4xf32>
          %1 = "tf.MatMul"(%0, %0) : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
          return %1 : tensor<4x4xf32>
        }
    """

    def run(self, module: Module) -> None:
        for cluster in module.walk(CLUSTER_FUNC):
            _identify(cluster, callee(cluster, "func"))


def _identify(cluster: Op, function: Function) -> None:
    cluster.require("num_cores_per_replica", int)
    if function.is_declaration:
        raise cluster.error(f"runs @{function.symbol}, which has no body")
    uses_spmd = bool(cluster.get(USES_SPMD))
    inputs, outputs = _find(cluster, function, ShardingSearch(cluster, core_count(cluster)))
    values = [*function.arguments[: len(inputs)], *function.returned[: len(outputs)]]
    problems = [_why_unusable(found, value, uses_spmd) for found, value in zip(inputs + outputs, values, strict=True)]
    if problem := next(filter(None, problems), None):
        cluster.explain(f"runs without SPMD, and without the shardings in its function: {problem}")
        cluster[USES_SPMD] = uses_spmd = False
        inputs, outputs = _find(cluster, function, None)

    default = REPLICATED if uses_spmd else on_core(0)
    chosen = {}
    for name, findings, role in (INPUT_SHARDINGS, inputs, "input"), (OUTPUT_SHARDINGS, outputs, "output"):
        chosen[name] = [found.sharding if found else default for found in findings]
        for index, found in enumerate(findings):
            if found:
                found.source.explain(f"gives {role} {index} of @{function.symbol} its sharding")
    cluster.update(chosen)
    function.annotate_arguments("mhlo.sharding", dict(enumerate(chosen[INPUT_SHARDINGS])))
    function.annotate_results("mhlo.sharding", dict(enumerate(chosen[OUTPUT_SHARDINGS])))


def _find(cluster: Op, function: Function, search: ShardingSearch | None) -> tuple[_Findings, _Findings]:
    inputs = [
        _of_operand(operand) or (search.from_users(argument) if search else None)
        for operand, argument in zip(cluster.operands, function.arguments, strict=False)
    ]
    outputs = [
        _of_result(result) or (search.from_sources(returned) if search else None)
        for result, returned in zip(cluster.results, function.returned, strict=False)
    ]
    for index, attributes in enumerate(function.argument_attributes[: len(inputs)]):
        alias = attributes.get("tf.aliasing_output")
        if isinstance(alias, int) and 0 <= alias < len(outputs):
            read, written = inputs[index], outputs[alias]
            if read and written and not are_equivalent(read.sharding, written.sharding):
                error = cluster.error(f"updates input {index} in place as output {alias}, but shards them differently")
                raise error.note("the input here", read.source).note("the output here", written.source)
            inputs[index], outputs[alias] = read or written, written or read
    return inputs, outputs


def _of_operand(operand: Value) -> Found | None:
    read = operand.producer(READ)
    return _annotated((read.operands[0] if read else operand).producer(PARTITIONED_INPUT))


def _of_result(result: Value) -> Found | None:
    if result.use_count != 1:
        return None
    [user] = result.users
    if user.name == ASSIGN:
        return _annotated(user.operands[0].producer(PARTITIONED_INPUT))
    return _annotated(user) if user.name == PARTITIONED_OUTPUT else None


def _annotated(op: Op | None) -> Found | None:
    return Found(sharding, op) if op and (sharding := annotation(op)) is not None else None


def _why_unusable(found: Found | None, value: Value, uses_spmd: bool) -> str | None:
    """Why SPMD cannot shard `value` as was found."""
    if found is None or (sharding := read_sharding(found.sharding)) is None:
        return None
    if value.type.rank is not None and len(sharding.tiles) > value.type.rank:
        problem = f"has the sharding {sharding}, which has more dimensions than the rank of {value.type}"
        if found.source.name in (PARTITIONED_INPUT, PARTITIONED_OUTPUT):
            raise found.source.error(problem)
        return f"{found.source.name} {problem}"
    if uses_spmd and sharding.is_maximal:
        return f"{found.source.name} puts a value on one core only"
    return None
