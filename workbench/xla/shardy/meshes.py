"""Shardy's meshes, and shardings as axes of those."""

import math
import re
from collections.abc import Iterator, Sequence

import numpy as np

from workbench.ir import (
    Builder,
    Dictionary,
    Function,
    Module,
    Opaque,
    Value,
)
from workbench.protos import OpSharding, sharding_devices

XLA_SHARDING, SHARDING = "mhlo.sharding", "sdy.sharding"

_MESH_AXIS = re.compile(r'"[^"]*"(?:=|, size = )([0-9]+)')
_OPEN_OR_PRIORITY = re.compile(r"(?:, )?\?(?=\})|(?<=\})p[0-9]+")


class NotForShardyError(Exception):
    """The module has a sharding that Shardy has no words for."""


def partition_count(module: Module) -> int:
    """Return the number of cores that `module` asks for: `mhlo.num_partitions`, or the size of its meshes."""
    return max([int(module.get("mhlo.num_partitions", 1)), *_mesh_sizes(module).values()])


def has_meshes(module: Module) -> bool:
    return bool(_mesh_sizes(module))


def _mesh_sizes(module: Module) -> dict[str, int]:
    meshes = (op for op in module.body.ops if op.name == "sdy.mesh")
    return {op["sym_name"]: math.prod(map(int, _MESH_AXIS.findall(op["mesh"].body))) for op in meshes}


def close_signature(main: Function, cores: int) -> None:
    """Leave propagation no say in what each core takes and returns. What has no sharding is whole on every core."""
    module = Module.around(main)
    mesh = next((name for name, size in _mesh_sizes(module).items() if size == cores), None)
    whole_on = mesh or Meshes(module, cores).common

    def closed(value: Value, notes: Dictionary) -> Dictionary:
        if SHARDING in notes and "unreduced=" not in notes[SHARDING].body:
            return notes.updated({SHARDING: Opaque(_OPEN_OR_PRIORITY.sub("", notes[SHARDING].body))})
        return notes.updated({SHARDING: Opaque(f"#sdy.sharding{spell(whole_on, [[]] * (value.type.rank or 0))}")})

    main.argument_attributes = list(map(closed, main.arguments, main.argument_attributes))
    main.result_attributes = list(map(closed, main.returned, main.result_attributes))


class Meshes:
    """The meshes of a module. Propagation stops where meshes differ, so shardings share one wherever they can."""

    def __init__(self, module: Module, cores: int) -> None:
        self._module, self._cores = module, cores
        self._names: dict[tuple[tuple[int, ...], tuple[int, ...]], str] = {}
        self.axes: dict[str, range] = {}
        self._primes = list(_prime_factors(cores))
        self.common = self._mesh(self._primes)

    def of_one_core(self, core: int) -> str:
        return self._mesh([], [core])

    def place(self, sharding: OpSharding, rank: int) -> tuple[str, list[list[int]]]:
        """Return a mesh, and for each dimension its axes that tile it. Any other sharding is taken as replicated."""
        if sharding.type != OpSharding.OTHER:
            return self.common, [[]] * rank
        counts, devices = list(sharding.tile_assignment_dimensions)[:rank], sharding_devices(sharding)
        if len(counts) != rank or sorted(devices) != list(range(self._cores)):
            raise NotForShardyError
        if (axes := self._on_common_mesh(counts, devices)) is not None:
            return self.common, axes
        sizes = [*counts, self._cores // math.prod(counts)]
        numbers = iter(range(len(sizes)))
        mesh = self._mesh([size for size in sizes if size > 1], [] if devices == sorted(devices) else devices)
        return mesh, [[next(numbers)] if count > 1 else [] for count in counts]

    def _on_common_mesh(self, counts: Sequence[int], devices: Sequence[int]) -> list[list[int]] | None:
        grid, tiles = np.arange(self._cores).reshape(self._primes), math.prod(counts)
        wanted = np.sort(np.reshape(devices, (tiles, -1)))
        # The further a step along an axis moves among the tiles, the more major the axis is.
        steps = [wanted.ravel().tolist().index(stride // grid.itemsize) for stride in grid.strides]
        order = sorted(range(grid.ndim), key=lambda axis: -steps[axis])
        if not np.array_equal(grid.transpose(order).ravel(), wanted.ravel()):
            return None
        groups: list[list[int]] = [[] for _ in counts]
        for group, count in zip(groups, counts, strict=True):
            while (size := math.prod(self._primes[axis] for axis in group)) < count and order:
                group.append(order.pop(0))
            if size != count:
                return None
        return groups

    def _mesh(self, sizes: Sequence[int], devices: Sequence[int] = ()) -> str:
        if (key := (tuple(sizes), tuple(devices))) not in self._names:
            name = f"mesh_{len(self._names)}"
            while name in self._module.body.symbols:
                name += "_"
            axes = ", ".join(f'"a{axis}"={size}' for axis, size in enumerate(sizes))
            order = f", device_ids={list(devices)}" if devices else ""
            attributes = {"sym_name": name, "mesh": Opaque(f"#sdy.mesh<[{axes}]{order}>")}
            Builder.at_start(self._module.body, self._module).op("sdy.mesh", attributes=attributes)
            self._names[key], self.axes[name] = name, range(len(sizes))
        return self._names[key]


def spell(mesh: str, axes: Sequence[Sequence[int]], unspecified: Sequence[int] = ()) -> str:
    return f"<@{mesh}, [{', '.join(spell_axes(own, index in unspecified) for index, own in enumerate(axes))}]>"


def spell_axes(axes: Sequence[int], is_open: bool = False) -> str:
    return "{" + ", ".join([*(f'"a{axis}"' for axis in axes), *["?"] * is_open]) + "}"


def spell_per_value(shardings: Sequence[str]) -> Opaque:
    return Opaque(f"#sdy.sharding_per_value<[{', '.join(shardings)}]>")


def _prime_factors(number: int) -> Iterator[int]:
    factor = 2
    while number > 1:
        if number % factor:
            factor += 1
        else:
            number //= factor
            yield factor
