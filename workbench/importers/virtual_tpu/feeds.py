"""The infeed and the outfeed of a virtual TPU, which last from one call to the next."""

from collections.abc import Sequence
from typing import Any

from workbench.ir import TensorType, WorkbenchError, element_type
from workbench.ops.definition import definition
from workbench.ops.feeds import INFEED, HostFeed
from workbench.runtime.feeds import NO_ORDINAL, Feed, Queues, message_of, mismatch


class Feeds:
    def __init__(self, tf: Any, cores: int) -> None:
        self._tf, self._cores = tf, cores
        self.queues = Queues()
        self.op_names = frozenset(name.removeprefix("tf.") for name in HostFeed.names())
        """The ops that reach the queues from the host, as TensorFlow names them."""

    def run(self, name: str, device: str, inputs: Sequence[Any], attributes: dict[str, Any]) -> list[Any]:
        """Run one of `op_names` eagerly. Nothing waits, since a step has ended by the time that its call returns."""
        key = definition(f"tf.{name}").trait_by_class[HostFeed].key
        ordinal = attributes["device_ordinal"] if "device_ordinal" in attributes else int(inputs[0])
        if (feed := Feed.on(key, device, ordinal)) is None:
            raise WorkbenchError(f"{name} {NO_ORDINAL}")
        if feed.ordinal >= self._cores:
            raise WorkbenchError(f"{name} uses {feed}, but the last core is TPU {self._cores - 1}")
        if key == INFEED:
            self.queues[feed].append(message_of(inputs))
            return []
        if not (queue := self.queues[feed]):
            raise WorkbenchError(f"{name} finds {feed} empty; call the step that fills it first")
        if problem := mismatch(feed, queue[0], self._stated_types(attributes)):
            raise WorkbenchError(f"{name} {problem}")
        return list(map(self._tf.constant, queue.popleft()))

    def _stated_types(self, attributes: dict[str, Any]) -> list[TensorType]:
        shapes = map(self._tf.TensorShape, attributes.get("shapes") or [attributes["shape"]])
        dtypes = map(self._tf.as_dtype, attributes.get("dtypes") or [attributes["dtype"]])
        return [
            TensorType(None if shape.rank is None else shape.as_list(), element_type(dtype.as_numpy_dtype))
            for shape, dtype in zip(shapes, dtypes, strict=True)
        ]
