"""Modules of about `count` ops, each big in one way."""

T, HANDLE = "tensor<4xf32>", "tensor<!tf_type.resource<tensor<4xf32>>>"


def _mark(cluster):
    return f'_tpu_replicate = "c{cluster}"'


def _op(result, name, *operands, cluster=0):
    mark = "" if cluster is None else f"{{{_mark(cluster)}}} "
    return f'%{result} = "tf.{name}"({", ".join(f"%{x}" for x in operands)}) {mark}: ({", ".join([T] * len(operands))}) -> {T}'


def _metadata(cluster):
    placement = 'num_replicas = 1, num_cores_per_replica = 1, topology = "", device_assignment = []'
    options = 'step_marker_location = "STEP_MARK_AT_ENTRY", use_spmd_for_xla_partitioning = false, allow_soft_placement = true'
    return f'"tf.TPUReplicateMetadata"() {{{_mark(cluster)}, {placement}, {options}}} : () -> ()'


def _function(head, arguments, lines, result):
    return "\n".join([f"func.func {head}({', '.join(arguments)}) -> {T} {{", *lines, f"return %{result} : {T}", "}\n"])


def _main(lines, result, more_arguments=()):
    return _function("@main", [f"%0: {T}", *more_arguments], lines, result)


def chain(count):
    return _main([_metadata(0), *(_op(n + 1, "Tanh", n) for n in range(count))], count)


def unmarked_chain(count):
    """Placed by policy, since it has no annotations."""
    return _main([_op(n + 1, "Tanh", n, cluster=None) for n in range(count)], count)


def wide_graph(count):
    """Many variables, each updated from one input, and one op that takes them all."""
    lines, variables = [_metadata(0)], range(count // 3)
    for n in variables:
        lines += [
            f'%old{n} = "tf.ReadVariableOp"(%v{n}) {{{_mark(0)}}} : ({HANDLE}) -> {T}',
            _op(f"new{n}", "Mul", f"old{n}", 0),
            f'"tf.AssignVariableOp"(%v{n}, %new{n}) {{{_mark(0)}}} : ({HANDLE}, {T}) -> ()',
        ]
    lines.append(_op("sum", "AddN", *(f"new{n}" for n in variables)))
    return _main(lines, "sum", [f"%v{n}: {HANDLE}" for n in variables])


def many_functions(count):
    functions = range(count // 4)
    calls = [f'%{n + 1} = "tf.PartitionedCall"(%{n}) {{{_mark(0)}, f = @f{n}}} : ({T}) -> {T}' for n in functions]
    bodies = [_function(f"private @f{n}", [f"%0: {T}"], [_op(1, "Tanh", 0, cluster=None)], 1) for n in functions]
    return _main([_metadata(0), *calls], len(functions)) + "".join(bodies)


def many_clusters(count):
    lines, clusters = [], range(count // 10)
    for n in clusters:
        lines += [_metadata(n), *(_op(9 * n + k + 1, "Tanh", 9 * n + k, cluster=n) for k in range(9))]
    return _main(lines, 9 * len(clusters))


SHAPES = [chain, unmarked_chain, wide_graph, many_functions, many_clusters]
