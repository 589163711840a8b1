"""From a device program to an executable, with a cache at each step."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import TypeVar

from workbench.dialects.hlo import is_hlo
from workbench.dialects.tf import is_resource
from workbench.ir import Builder, Dense, Integer, Module, Shape, TensorType, Type, WorkbenchError, restore
from workbench.passes import run_pass
from workbench.passes.legalization.precision import callers_precision
from workbench.protos import HloProto
from workbench.runtime.distributed import devices_for
from workbench.runtime.loading import LoadedProgram, is_stablehlo
from workbench.runtime.padding import Padding
from workbench.runtime.programs import DeviceProgram, Specialization
from workbench.runtime.recompiling import Trigger, changes
from workbench.runtime.scopes import Settings
from workbench.runtime.support import require_support
from workbench.runtime.tiles import Tiling
from workbench.runtime.uneven_replicas import collectives_to_transfers
from workbench.xla import Devices, from_hlo
from workbench.xla.hlo.running import as_written

Replacement = Module | HloProto | Callable[[Specialization], Module | HloProto | None]
"""What runs in place of a device program. A function gives one for each specialization, or None for the program."""

Cached = TypeVar("Cached")

MAX_SPECIALIZATIONS = 64


class Compiler:
    """Compiles the program of one compile op, once for each specialization."""

    def __init__(self, program: DeviceProgram, replacement: Replacement | None, settings: Settings) -> None:
        self.program, self._replacement, self._settings = program, replacement, settings
        self.name = program.digest if replacement is None else f"{program.digest}-{program.op.id}"
        metadata, is_partitioned = program.metadata, program.cores > 1
        self.paddings = [Padding.of(message) for message in metadata.padding_maps]
        self.argument_tilings = [Tiling.of(item.sharding) if is_partitioned else Tiling() for item in metadata.args]
        self.result_tilings = [Tiling.of(item.sharding) if is_partitioned else Tiling() for item in metadata.retvals]
        self._cache: OrderedDict[Hashable, object] = OrderedDict()
        self._not_yet_launched: set[Specialization] = set()
        self._last_launched: Specialization | None = None

    @cached_property
    def value_arguments(self) -> list[int]:
        from workbench.passes.legalization.pipeline import value_arguments

        return sorted(value_arguments(self.program.module, self.program.metadata))

    @cached_property
    def needs_operands(self) -> bool:
        """Whether the shapes that the compile op sees are too little to compile with."""
        return bool(self.paddings or self.value_arguments or any(map(is_resource, self.program.declared_types)))

    @cached_property
    def devices(self) -> Devices:
        return devices_for(self.program.replicas * self.program.cores, self._settings.device, self.program.assignment)

    def types_for(self, shapes: tuple[Shape, ...]) -> tuple[Type, ...]:
        return self._cached(shapes, lambda: self.program.types_for(shapes))

    def compiled(self, specialization: Specialization) -> LoadedProgram | Module:
        """The program for all replicas; or a replacement that is not yet StableHLO, to evaluate op by op."""
        return self._cached(specialization, lambda: self._compile(specialization))

    def note_launch(self, specialization: Specialization) -> list[Trigger]:
        """Return what has changed since the launch before this one, if the program was compiled anew for that."""
        before, self._last_launched = self._last_launched, specialization
        if specialization not in self._not_yet_launched:
            return []
        self._not_yet_launched.remove(specialization)
        entry = self._settings.entry
        return changes(self.program, entry, before, specialization) if before and entry else []

    def compiled_alone(self, specialization: Specialization, replica: int) -> LoadedProgram:
        """The program for one replica that runs by itself. Its collectives have become transfers to the host."""

        def single_out() -> LoadedProgram:
            whole = self.compiled(specialization)
            assert isinstance(whole, LoadedProgram)
            module = restore(whole.module.snapshot())
            module["mhlo.num_replicas"] = Integer(1)
            if whole.collective:
                collectives_to_transfers(module, self.devices.kind)
            for op in module.walk("stablehlo.replica_id"):
                number = Dense(replica, op.result.type)
                op.replace_with(Builder.before(op).op("stablehlo.constant", [], [number.type], {"value": number}))
            devices = devices_for(self.program.cores, self.devices.kind)
            if len(self.devices.local) == len(self.devices):
                first = replica * self.program.cores
                devices = Devices(devices.kind, self.devices.members[first : first + self.program.cores])
            return LoadedProgram(module, devices, self.program.cores, whole.warnings)

        return self._cached((specialization, replica), single_out)

    def _compile(self, specialization: Specialization) -> LoadedProgram | Module:
        from workbench.passes.legalization.pipeline import device_passes

        self._not_yet_launched.add(specialization)
        replacement = self._replacement(specialization) if callable(self._replacement) else self._replacement
        if isinstance(replacement, Module) and is_hlo(replacement):
            replacement = as_written(replacement, observable=self._settings.op_by_op)
        if isinstance(replacement, Module) and (self._settings.op_by_op or not is_stablehlo(replacement)):
            require_support(replacement.entry("main"))
            return replacement
        program, warnings = self.program, []
        if replacement is not None:
            module = replacement if isinstance(replacement, Module) else from_hlo(replacement)
            return LoadedProgram(module, self.devices, program.cores)
        module, types = program.module, specialization.argument_types
        # An argument that was padded to its declared size has been cut again.
        main = module.entry()
        for argument in (main.arguments[padding.padded] for padding in self.paddings):
            argument.type = TensorType(None, argument.type.element)
        main.update_signature()
        try:
            for pass_ in device_passes(program.metadata, types, specialization.constants, self.devices.kind):
                warnings += [note for note in run_pass(pass_, module).diagnostics if note.severity == "warning"]
        except WorkbenchError as error:
            raise error.note("while compiling the program of this op", program.op) from None
        return LoadedProgram(module, self.devices, program.cores, warnings, donate=self._settings.donate)

    def _cached(self, key: Hashable, make: Callable[[], Cached]) -> Cached:
        key = key, callers_precision()
        if key not in self._cache:
            self._cache[key] = make()
            if len(self._cache) > MAX_SPECIALIZATIONS:
                self._cache.popitem(last=False)
        self._cache.move_to_end(key)
        return self._cache[key]  # type: ignore[return-value]
