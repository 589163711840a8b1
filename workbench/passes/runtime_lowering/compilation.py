"""The op that compiles a cluster at run time, and the module that it carries."""

from collections.abc import Mapping, Sequence

from workbench.dialects.tf_device import Replicate
from workbench.ir import (
    I64,
    STRING,
    Builder,
    Function,
    Module,
    Op,
    TensorType,
    Value,
    callee,
    referenced_functions,
    rename_references,
)
from workbench.ops.xla_sampling import decide_sampling
from workbench.passes.legalization.precision import DEFAULT, MATMUL_PRECISION, request_precision
from workbench.protos import TPUCompileMetadataProto, encode, to_text

STATUS = TensorType((), STRING)


def embedded_module(cluster: Op, attributes: Mapping[str, object]) -> Module:
    """Return a module with the cluster's function as `main`, and with every function that it refers to."""
    entry = callee(cluster, "func")
    if entry.is_declaration:
        raise cluster.error(f"runs @{entry.symbol}, which has no body to compile")
    copies: dict[Function, Function] = {}
    pending = [entry]
    while pending:
        if (function := pending.pop()) not in copies:
            copies[function] = function.clone()
            pending += [other for op in (function, *function.walk()) for other in referenced_functions(op)]

    module = Module.empty(attributes)
    copies[entry].attributes = entry.attributes.without("sym_visibility").updated({"sym_name": "main"})
    for function, copy in copies.items():
        if function is not entry:
            copy["sym_visibility"] = "private"
        module.add(copy)
    if renamed := {function.symbol: copy.symbol for function, copy in copies.items() if function.symbol != copy.symbol}:
        rename_references(module, renamed)
    request_precision(module, Module.around(cluster).get(MATMUL_PRECISION, DEFAULT))
    if "policy" in cluster:
        decide_sampling([copies[entry]], under_xla=False)
    return module


def dynamic_shapes(builder: Builder, operands: Sequence[Value]) -> list[Value]:
    """The shapes that only the run knows."""
    shape = TensorType([None], I64)
    return [builder.value("tf.Shape", [operand], shape) for operand in operands if not operand.type.is_static]


def spell_metadata(metadata: TPUCompileMetadataProto, *, as_text: bool) -> str:
    return to_text(metadata) if as_text else encode(metadata)


def deliver_status(placeholder: Op, status: Value) -> None:
    """Make the users of a `tf.TPUCompilationResult` read the status of the real compilation."""
    if not placeholder.is_used or status.op is None:
        return
    source = status.op
    if isinstance(replicate := source.parent, Replicate) and not replicate.contains(placeholder):
        replicate.body.terminator.operands = [*replicate.body.terminator.operands, status]
        source, (status, *_) = replicate, [replicate.add_result(status.type) for _ in range(replicate.n)]
    _move_users_after(placeholder, source)
    placeholder.result.replace_uses(status)


def _move_users_after(placeholder: Op, source: Op) -> None:
    """A graph may order the users of the placeholder anywhere, since it has no operands."""
    reached, early = [placeholder], dict[Op, None]()
    for op in reached:
        for user in op.users:
            holder = source.block.ancestor_of(user)
            if holder is None or holder is source:
                raise placeholder.error("is used where the result of its compilation is not known").note("here", user)
            if holder not in early and holder.is_before(source):
                early[holder] = None
                reached.append(holder)
    if early:
        source.block.extend([op for op in source.block.ops if op in early], before=source.next)
