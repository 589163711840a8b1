"""Compiling a StableHLO module for devices that are there, and running it on them."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from workbench.interrupts import deferred_interrupts
from workbench.ir import Dense, Module, Type, WorkbenchError, restore, type_of
from workbench.protos import HloProto
from workbench.xla import jaxlib, profiling
from workbench.xla.devices import Devices
from workbench.xla.hlo.protos import from_hlo
from workbench.xla.hlo.running import DISABLED_PASSES, ISOLATED, QUICK_CODE
from workbench.xla.hoisting import hoist_big_constants
from workbench.xla.marks import Marked
from workbench.xla.modernize import modernized
from workbench.xla.shardy import for_shardy

with deferred_interrupts():
    import jax

_DONATIONS = ("tf.aliasing_output", "jax.buffer_donor")

_constants_on_devices: WeakValueDictionary[tuple[str, Any], jax.Array] = WeakValueDictionary()


@dataclass(frozen=True)
class HostCallback:
    """A function of NumPy arrays that returns a sequence of them. It must not raise: XLA may abort the process.

    On a CPU or GPU, the n-th callback answers `custom_call @xla_ffi_python_{cpu,gpu}_callback` with `index = n`.
    On a TPU it answers the `send` and `recv` ops of its channels.
    """

    function: Callable[..., Sequence[Any]]
    sends: Mapping[int, Type] = field(default_factory=dict)
    receives: Mapping[int, Type] = field(default_factory=dict)


class Executable:
    """The `main` of a program, compiled for `replicas * cores` devices.

    It takes over the memory of the arguments `donated`, which must have a `tf.aliasing_output`, and of no others.
    With `in_background`, XLA compiles in another thread, and `wait` or `run` raises its errors.
    """

    def __init__(
        self,
        program: Module | HloProto,
        devices: Devices,
        replicas: int = 1,
        cores: int = 1,
        callbacks: Sequence[HostCallback] = (),
        donated: Collection[int] = (),
        *,
        in_background: bool = False,
    ) -> None:
        if len(devices) != replicas * cores:
            raise WorkbenchError(f"{replicas} replicas of {cores} cores cannot run on {devices}")
        module = _donating_only(donated, modernized(program) if isinstance(program, Module) else from_hlo(program))
        self.devices = devices
        compiled, constants = hoist_big_constants(for_shardy(module, cores, keeps_tiles=True), cores)
        self._marked = Marked(compiled)
        verified = jaxlib.require_program(self._marked)
        if devices.kind == "tpu":
            jaxlib.require_tpu_types(self._marked)
        if any(str(op.attributes.get("call_target_name")).startswith(("lapack_", "blas_")) for op in self._marked.ops):
            jaxlib.link_lapack()
        self.signature = module.entry("main").signature
        self._expected = [(type_.shape, type_.dtype) for type_ in self.signature.inputs]
        self._is_partitioned = cores > 1
        self._compilation: Callable[[], Any] | None = None
        self._local = [devices.members[index] for index in devices.local]
        if not self._local:  # All of them belong to other processes of the job.
            return
        self._constants = [[_resident(constant, device) for constant in constants] for device in self._local]
        # XLA takes one buffer from each device whatever the array's sharding says, so they may all differ.
        mesh = jax.sharding.Mesh(np.array(devices.members), ("devices",))
        self._sharding = jax.NamedSharding(mesh, jax.sharding.PartitionSpec())  # type: ignore[no-untyped-call]
        # Only on a CPU is XLA known to do without those passes, so elsewhere it is not tried in the user's process.
        disabled = module.get(DISABLED_PASSES, "") if devices.kind == "cpu" or ISOLATED in module else ""
        self._compilation = partial(
            jaxlib.compile_and_load,
            verified,
            devices.members,
            replicas,
            cores,
            list(map(self._callable, callbacks)),
            disabled_passes=disabled,
            quick_code=QUICK_CODE in module,
        )
        if in_background:
            thread = ThreadPoolExecutor(1, "workbench-compile")
            self._compilation = thread.submit(self._compilation).result
            thread.shutdown(wait=False)
        else:
            self.wait()
        if profiling.PROFILED in module:
            self.wait()
            optimized = jaxlib.optimized_text(self._loaded)
            profiling.built[module["sym_name"]] = profiling.Built(optimized, self._marked, len(self._local))

    def wait(self) -> None:
        """Return when XLA has compiled the program, or raise why it cannot."""
        if compilation := self._compilation:
            with self._located("cannot compile"):
                self._loaded = compilation()
            self._compilation = None

    def run(self, arguments: Sequence[Sequence[Any]]) -> list[list[jax.Array]]:
        """From the arguments of each local device, its results. With several cores, both are shards.

        An array that is already on its device is not copied. This returns when the devices have finished.
        """
        if len(arguments) != len(self._local):
            raise WorkbenchError(f"there are arguments for {len(arguments)} devices, not {len(self._local)}")
        if not arguments:
            return []
        for given in arguments:
            self._check(given)
        self.wait()
        with jax.enable_x64(True), self._located("failed while running"):
            placed = [[put(array, device) for array in own] for own, device in zip(arguments, self._local, strict=True)]
            placed = [[*own, *constants] for own, constants in zip(placed, self._constants, strict=True)]
            arrays = placed[0] if len(self.devices) == 1 else list(map(self._gathered, zip(*placed, strict=True)))
            results = jax.block_until_ready(jaxlib.execute(self._loaded, arrays))  # type: ignore[no-untyped-call]
        return [[result[index] for result in results] for index in range(len(self._local))]

    def _check(self, given: Sequence[Any]) -> None:
        if len(given) != len(self.signature.inputs):
            raise WorkbenchError(f"the program takes {len(self.signature.inputs)} arguments, not {len(given)}")
        if [(array.shape, array.dtype) for array in given] == self._expected:
            return
        for index, (array, type_) in enumerate(zip(given, self.signature.inputs, strict=True)):
            if array.dtype != type_.dtype or (array.shape != type_.shape and not self._is_partitioned):
                raise WorkbenchError(f"argument {index} is a {type_of(array)}, but the program takes a {type_}")

    def _gathered(self, placed: Sequence[jax.Array]) -> jax.Array:
        return jax.make_array_from_single_device_arrays(placed[0].shape, self._sharding, placed)

    def _callable(self, callback: HostCallback) -> Any:
        def function(*operands: Any) -> tuple[Any, ...]:
            return tuple(np.asarray(result) for result in callback.function(*map(np.array, operands)))

        if self.devices.kind != "tpu":
            return function
        return jaxlib.transfer_callback(self._local[0], function, callback.sends, callback.receives)

    @contextmanager
    def _located(self, what: str) -> Iterator[None]:
        try:
            yield
        except (jaxlib.XlaError, ValueError) as problem:
            message = jaxlib.summary(problem)
            raise self._marked.error(f"XLA {what} this program on {self.devices}: {message}", message) from None


def put(array: Any, device: Any) -> jax.Array:
    """`array` on `device`, with its 64-bit type if it has one."""
    if isinstance(array, jax.Array):
        home, *others = array.devices()
        if not others and home == device:
            return array
        if not others and home.client is device.client and device.platform != "cpu":
            with jax.enable_x64(True):  # From chip to chip, not through the host.
                moved: jax.Array = jax.device_put(array, device)
            return moved
    return jaxlib.copy_to_device(np.asarray(array), device)


def _resident(constant: Dense, device: Any) -> jax.Array:
    """Return `constant` on `device`. All executables that hold it share one buffer; on a CPU, the constant's own."""
    if (array := _constants_on_devices.get((constant.key, device))) is None:
        array = _constants_on_devices[constant.key, device] = put(constant.array, device)
    return array


def _donating_only(donated: Collection[int], module: Module) -> Module:
    main = module.lookup("main")
    if not (main and any(name in notes for notes in main.argument_attributes for name in _DONATIONS)):
        return module
    copy = restore(module.snapshot())
    main = copy.entry("main")
    main.argument_attributes = [
        notes if index in donated else notes.without(*_DONATIONS)
        for index, notes in enumerate(main.argument_attributes)
    ]
    return copy
