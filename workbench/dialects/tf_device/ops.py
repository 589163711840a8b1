"""Typed accessors for the ops that have regions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from workbench.ir import EMPTY, I32, Block, Builder, DenseArray, Integer, Module, Op, Value, reachable_functions
from workbench.ir.core import AnyOp

RETURN, CLUSTER_FUNC, LAUNCH_FUNC = "tf_device.return", "tf_device.cluster_func", "tf_device.launch_func"


class Cluster(Op, name="tf_device.cluster"):
    """Ops that will be compiled together."""

    __slots__ = ()


class Launch(Op, name="tf_device.launch"):
    """Ops that run on one device."""

    __slots__ = ()

    @staticmethod
    def around(op: Op, device: str) -> Launch:
        """Put `op` in a launch, which takes its place and has all its results."""
        return wrap(Launch, Builder.before(op), [op], {"device": device}, op.results)

    @property
    def device(self) -> str:
        device: str = self["device"]
        return device

    @property
    def wrapped(self) -> Op | None:
        """The launch's op, if it has just one and returns exactly its results."""
        first, last = self.body.first, self.body.terminator
        return first if first is not None and first.next is last and first.results == last.operands else None


class ParallelExecute(Op, name="tf_device.parallel_execute"):
    """Regions that run at the same time. Its results are theirs, one region after another."""

    __slots__ = ()

    @staticmethod
    def build(builder: Builder, blocks: Sequence[Block]) -> ParallelExecute:
        types = [type_ for block in blocks for type_ in block.terminator.operand_types]
        return builder.typed(ParallelExecute, (), types, regions=blocks)

    def results_of(self, index: int) -> tuple[Value, ...]:
        counts = [len(block.terminator.operands) for block in self.blocks]
        return self.results[sum(counts[:index]) : sum(counts[: index + 1])]


class Replicate(Op, name="tf_device.replicate"):
    """A body that runs `n` times.

    A replicated argument has one operand for each replica, and a packed one, which come last, has one
    for all. Each returned value gives `n` results in a row.
    """

    __slots__ = ()

    @staticmethod
    def build(
        builder: Builder,
        n: int,
        replicated: Sequence[Sequence[Value]],
        packed: Sequence[Value],
        body: Block,
        attributes: Mapping[str, object] = EMPTY,
    ) -> Replicate:
        """`body` has the arguments and the terminator already."""
        operands = [*(value for values in replicated for value in values), *packed]
        types = [type_ for type_ in body.terminator.operand_types for _ in range(n)]
        own = {"n": Integer(n), "operandSegmentSizes": DenseArray([n * len(replicated), len(packed)], I32)}
        return builder.typed(Replicate, operands, types, {**attributes, **own}, [body])

    @property
    def n(self) -> int:
        return int(self["n"])

    @property
    def devices(self) -> Mapping[str, Sequence[str]]:
        """For each alias, such as `TPU_REPLICATED_CORE_0`, the device of each replica."""
        devices: Mapping[str, Sequence[str]] = self.get("devices", EMPTY)
        return devices

    @property
    def replicated_count(self) -> int:
        """How many of the block's arguments are replicated."""
        return int(self["operandSegmentSizes"][0]) // self.n

    def is_packed(self, argument: Value) -> bool:
        return argument.index >= self.replicated_count

    def operands_of(self, argument: Value) -> tuple[Value, ...]:
        """What `argument` is in each replica."""
        if self.is_packed(argument):
            return (self.operands[self.replicated_count * (self.n - 1) + argument.index],) * self.n
        return self.operands[argument.index * self.n : (argument.index + 1) * self.n]

    def add_replicated(self, values: Sequence[Value]) -> Value:
        """Return a new argument, the last of the replicated ones, that is each of `values` in one replica."""
        count, packed = self.replicated_count, self.operands[self.replicated_count * self.n :]
        self.operands = [*self.operands[: count * self.n], *values, *packed]
        self["operandSegmentSizes"] = DenseArray([(count + 1) * self.n, len(packed)], I32)
        return self.body.add_argument(values[0].type, self.location, count)

    def results_of(self, index: int) -> tuple[Value, ...]:
        """What each replica returns at `index`."""
        return self.results[index * self.n : (index + 1) * self.n]


def escaping_values(ops: Sequence[Op]) -> list[Value]:
    """The results of `ops`, which share a block, that other ops use."""
    members = set(ops)
    results = (result for op in ops for result in op.results)
    return [value for value in results if any(value.block.ancestor_of(user) not in members for user in value.users)]


def wrap(
    kind: type[AnyOp],
    builder: Builder,
    ops: Sequence[Op],
    attributes: Mapping[str, object] = EMPTY,
    outputs: Sequence[Value] | None = None,
) -> AnyOp:
    """Move `ops` into a new cluster or launch, whose results stand in for `outputs` outside it.

    By default the outputs are the values that escape.
    """
    outputs = escaping_values(ops) if outputs is None else outputs
    wrapper = builder.typed(kind, (), [value.type for value in outputs], attributes, [Block()])
    wrapper.body.extend(ops)
    Builder.at_end(wrapper.body, builder.origin).op(RETURN, outputs)
    for value, result in zip(outputs, wrapper.results, strict=True):
        value.replace_uses(result, where=lambda user: not wrapper.contains(user))
    return wrapper


def device_scopes(module: Module) -> list[Op]:
    """Return the code that runs on the device: the outermost clusters, and the functions that they reach."""
    clusters = [cluster for cluster in module.walk(Cluster) if cluster.enclosing(Cluster) is None]
    return [*clusters, *reachable_functions(clusters)]
