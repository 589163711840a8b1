"""Which of TensorFlow's two kernels a stateless random op stands for.

Its XLA kernels make other samples of a seed than its CPU kernels do. An op means the former where TensorFlow would
compile it: in a TPU cluster, or under `jit_compile=True`. A cluster that a policy made changes nothing. A pass that
removes such surroundings first writes the answer on the op, as `XLA_SAMPLING`.
"""

from collections.abc import Iterable

from workbench.dialects.tf.placement import OUTSIDE_COMPILATION
from workbench.dialects.tf.replication import CLUSTER_NAME, DEVICE_TYPE, OLD_CLUSTER_NAME
from workbench.ir import Op, referenced_functions
from workbench.ops.binding import computing_definition
from workbench.ops.definition import Trait

XLA_SAMPLING = "_xla_sampling"
MUST_COMPILE = "_XlaMustCompile"


class SamplesOtherwiseUnderXla(Trait):
    """TensorFlow's two kernels of the op differ, and its own takes `XLA_SAMPLING` to choose between them."""


def is_undecided(op: Op) -> bool:
    """Return whether the values of `op` depend on its surroundings."""
    return SamplesOtherwiseUnderXla in computing_definition(op).trait_by_class and XLA_SAMPLING not in op


def is_under_xla(op: Op, in_caller: bool | None = None) -> bool | None:
    """Return whether TensorFlow would compile `op`; `in_caller` if nothing in its function says."""
    for holder in (op, *op.ancestors()):
        if holder.get(OUTSIDE_COMPILATION):
            return False
        if holder.get(MUST_COMPILE) or holder.name in ("tf.XlaLaunch", "tf.XlaLaunchV2"):
            return True
        if "policy" not in holder and any(holder.get(name) for name in (CLUSTER_NAME, OLD_CLUSTER_NAME, DEVICE_TYPE)):
            return True
    return in_caller


def decide_sampling(roots: Iterable[Op], under_xla: bool | None = None) -> None:
    """Set `XLA_SAMPLING` on the undecided ops in `roots` and in the functions that they reach.

    `under_xla` holds where the surroundings say nothing. If it is None, such ops stay undecided.
    """
    pending = [(root, under_xla) for root in roots]
    seen = set(pending)
    for root, in_caller in pending:
        for op in (root, *root.walk()):
            if is_undecided(op) and (answer := is_under_xla(op, in_caller)) is not None:
                op[XLA_SAMPLING] = answer
            elif op.attributes.symbols:
                called = [(function, is_under_xla(op, in_caller)) for function in referenced_functions(op)]
                pending += [item for item in called if item not in seen]
                seen.update(called)
