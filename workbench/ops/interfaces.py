"""The traits of ops that run no other ops. `control_flow.py` has the rest."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from workbench.ir import Function, Op, WorkbenchError, parse_module
from workbench.ops.arrays import Constant, DType
from workbench.ops.definition import Trait


@dataclass
class Forwards(Trait):
    """Each result is the operand at its index, unchanged. With `when`, only for the ops that it accepts."""

    when: Callable[[Op], bool] | None = None

    def applies_to(self, op: Op) -> bool:
        return self.when is None or self.when(op)


@dataclass
class Rearranges(Trait):
    """Each element of a result is one of the elements of the operands at `data`; the other operands say which."""

    data: slice = field(default_factory=lambda: slice(1))


@dataclass
class Elementwise(Trait):
    """Each element of the result depends only on the operands' elements at its place, after broadcasting."""

    is_partial: bool = False
    """Some values make the kernel fail, or iterate for long, as a divisor of 0 does. Ones never do."""


@dataclass
class PerExample(Trait):
    """The operands at `batched` and all results are batches of one rank, whose examples do not bear on each other."""

    batched: tuple[int, ...] = (0,)


@dataclass
class Reduces(Trait):
    """The op combines its first operand along the axes that its second names. `identity` changes nothing there."""

    identity: Callable[[DType], Any]


class Scans(Reduces):
    """The result holds each partial reduction, and so has the operand's shape."""


class Measures(Trait):
    """Each result is the shape of the operand at its index."""


class Reads(Trait):
    """The op reads the resources that it is given, and leaves them as they are.

    Its shape rule sees what they hold, in place of their handles. An op with neither this trait nor `Writes` is taken
    to do both.
    """


class Writes(Trait):
    """The op replaces the values of the variables that it is given, without reading them."""


class ChangesTable(Trait):
    """The op changes the entries of a mutable table, which is its first operand."""


class OverwritesOperand(Trait):
    """TensorFlow's kernel for the op writes into the memory of its first operand, whoever else holds it."""


class CallsPython(Trait):
    """The op calls a Python function, by a token that means something only in the process that built the op."""


class WritesOutside(Trait):
    """The op writes a file or a summary."""


class ReadsClock(Trait):
    """The op's result is the time on the machine that runs it."""


class NamesResource(Trait):
    """The op returns a string that stands for a resource, in the process that ran it."""


class Stateful(Trait):
    """The op changes state that no handle stands for, so it keeps its order with others that use the same `kinds`.

    Ops are ordered only within one instance of the state. `instance` names the attributes that tell instances apart,
    or is a function of the op, which may return None to order it against nothing.
    """

    def __init__(
        self, *kinds: str, instance: Sequence[str] | Callable[[Op], str | None] = (), only_reads: bool = False
    ) -> None:
        self.kinds = kinds
        self.only_reads = only_reads
        self._instance = instance

    @property
    def instance(self) -> str | None:
        if callable(self._instance):
            return self._instance(self.op)
        return ";".join(str(self.op.get(name, "")) for name in self._instance)


class MustExecute(Trait):
    """The op runs although nothing depends on it."""


class Reports(Trait):
    """The op only prints or asserts, which a device does not do: XLA drops it."""


class Fails(Reports):
    """The op has no results, and stops the run unless its first operand is true."""


class Checks(Trait):
    """The op hands on its operand, but may fail, which only the host can report."""


class StaysOnDevice(Trait):
    """TensorFlow never moves the op out of a cluster: it folds, a pass removes it, or it means nothing on the host."""


class PaddedByTensorFlow(Trait):
    """The op has a result whose shape depends on the data, which TensorFlow compiles by padding it to a bound."""


class Executes(Trait):
    """The op launches a compiled program on one TPU core."""


class NeedsEmbeddingCores(Trait):
    """The op works on the tables or the cores that a TPU has for embeddings, so nothing here can run it."""

    REASON = "is a TPU embedding op: the bridge compiles it, but it runs only on a real TPU"


class Embedding(NeedsEmbeddingCores):
    """The op feeds the TPU's embedding tables, or takes activations from them."""


class EnqueuesTensors(Embedding):
    """The op feeds the tables a batch of ids for each feature. Its last operand says whether they will be trained."""


class NeedsReplicaId(Trait):
    """The op has to be told its replica, in an attribute, when `tf_device.replicate` is unrolled."""

    ATTRIBUTE = "_xla_replica_id"


class TakesReference(Trait):
    """The first operand is a TensorFlow 1 reference, and the kernel gets its `Variable` rather than its value."""


class HostTransfer(Trait):
    """In a device program, the op sends its operands to the host and receives its results from there."""

    @property
    def keys(self) -> tuple[str | None, str | None]:
        """The key under which it sends and the one under which it receives; None for what it does not do."""
        send, receive = (str(self.op.get(name) or self.op.get("key", "")) for name in ("send_key", "recv_key"))
        return send if self.op.operands else None, receive if self.op.results else None

    def host_function(self) -> Function | None:
        """A new copy of what the host computes in between, if the op holds that."""
        if not self.op.get("host_mlir_module"):
            return None
        try:
            return parse_module(self.op.require("host_mlir_module", str)).entry("host_func")
        except WorkbenchError as error:
            raise self.op.error(f"has a host_mlir_module that cannot be used: {error.message}") from None


class Collective(Trait):
    """The op involves the other replicas of its program."""


@dataclass
class Exchange(Collective):
    """A collective that combines the first operands of all replicas.

    `combine` is its meaning in NumPy, against which the lowering is checked. It takes the op and the operands of each
    replica of one group, and returns each one's result. `groups` takes the op, the operands of the replicas that have
    reached it, and the number of replicas, and returns the groups that these show. By default, all are one group.
    """

    combine: Callable[[Op, Sequence[Sequence[Constant]]], Sequence[Constant]]
    groups: Callable[[Op, Mapping[int, Sequence[Any]], int], Iterable[Sequence[int]]] = lambda op, _, n: [range(n)]


@dataclass
class OnEachReplica(Collective):
    """A collective that waits for no other replica. `compute` takes the replica's number and then the operands."""

    compute: Callable[..., Sequence[Constant]]
