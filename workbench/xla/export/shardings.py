"""The shardings and frontend attributes of ops, arguments and results, whether spelled for XLA or for Shardy."""

import math
import re
from collections.abc import Iterable, Sequence

import numpy as np

from workbench.ir import Dictionary, Module, Op, Opaque
from workbench.ir.attributes import spell_attribute
from workbench.protos import OpSharding, decode_sharding

_TENSOR_SHARDING = re.compile(r"<(?:@([\w$.]+)|mesh(<\[.*?\][^>]*>)), \[(.*?)\]")
_AXIS = re.compile(r'"([^"]*)"(?:(?::|, sub_axis_info = )\(([0-9]+)\)([0-9]+))?')
_Axis = tuple[str, str, str]
"""An axis's name; and for a part of it, the size of what precedes the part, and the part's own."""


def frontend_attributes(attributes: Dictionary) -> dict[str, str]:
    given = attributes.get("mhlo.frontend_attributes")
    entries = given.items() if isinstance(given, Dictionary) else ()
    return {name: value if isinstance(value, str) else spell_attribute(value) for name, value in entries}


def sharding_of(op: Op, attributes: Dictionary | None = None) -> OpSharding | None:
    """The sharding of `op`, or the one among the `attributes` of one of its arguments or results."""
    attributes = op.attributes if attributes is None else attributes
    if (value := attributes.get("mhlo.sharding")) is not None:
        if not isinstance(value, str) or (sharding := decode_sharding(value)) is None:
            raise op.error(f"has a sharding that XLA cannot read: {spell_attribute(value)}")
        return sharding
    if isinstance(value := attributes.get("sdy.sharding"), Opaque) and (members := from_shardy(op, value)):
        return members[0] if len(members) == 1 else tuple_sharding(members)
    return None


def tuple_sharding(members: Iterable[OpSharding]) -> OpSharding:
    """XLA lists the leaves of nested tuples."""
    leaves = [leaf for member in members for leaf in member.tuple_shardings or [member]]
    return OpSharding(type="TUPLE", tuple_shardings=leaves)


def from_shardy(op: Op, attribute: Opaque, *, is_inside: bool = False) -> list[OpSharding]:
    """Each tensor's sharding in an attribute of `op`; `is_inside` gives them as the body of `op` sees them."""
    scopes = [scope for scope in (*[op] * is_inside, *op.ancestors()) if scope.name == "sdy.manual_computation"]
    manual = [name for scope in scopes for name, _, _ in _AXIS.findall(scope["manual_axes"].body)]
    return [
        _tiling(_Mesh(inlined or _mesh_text(op, symbol)), dimensions, manual)
        for symbol, inlined, dimensions in _TENSOR_SHARDING.findall(attribute.body)
    ]


def mesh_groups(op: Op, attribute: Opaque) -> list[list[int]]:
    """The replica groups whose members differ along the axes of a mesh that `attribute` lists."""
    head, _, axes = attribute.body.rpartition("axes = [#stablehlo.axis_ref")
    symbol = re.search(r"mesh = @([\w$.]+)", attribute.body)
    mesh = _Mesh(_mesh_text(op, symbol[1]) if symbol else head)
    (size,), devices = mesh.arrange([_AXIS.findall(axes)])
    return list(np.reshape(devices, (size, -1)).T.tolist())


def _mesh_text(op: Op, symbol: str) -> str:
    if (mesh := Module.around(op).body.symbols.get(symbol)) is None:
        raise op.error(f"refers to the mesh @{symbol}, which the module does not define")
    return str(mesh.require("mesh", Opaque).body)


class _Mesh:
    def __init__(self, text: str) -> None:
        self.sizes = {name: int(size) for name, size in re.findall(r'"([^"]*)"(?:=|, size = )([0-9]+)', text)}
        self.count = math.prod(self.sizes.values())
        self.listed_devices = list(
            map(int, re.findall(r"\b[0-9]+\b", text.partition("device_ids")[2].partition(":")[0]))
        )

    def arrange(self, groups: Iterable[Sequence[_Axis]]) -> tuple[list[int], list[int]]:
        """The size of each group of axes, and the devices in the order of those axes, then of all others."""
        coordinates = dict(zip(self.sizes, np.unravel_index(range(self.count), list(self.sizes.values())), strict=True))
        counts, places = [], np.zeros(self.count, int)
        for axes in groups:
            counts.append(1)
            for name, before, part in axes:
                size = int(part or self.sizes[name])
                places = places * size + coordinates[name] // (self.sizes[name] // int(before or 1) // size) % size
                counts[-1] *= size
        return counts, np.take(self.listed_devices or range(self.count), np.argsort(places, kind="stable")).tolist()


def _tiling(mesh: _Mesh, dimensions: str, manual: Sequence[str]) -> OpSharding:
    if not mesh.sizes:
        return OpSharding(type="MAXIMAL" if mesh.listed_devices else None, tile_assignment_devices=mesh.listed_devices)
    if set(manual) == set(mesh.sizes):
        return OpSharding(type="MANUAL")
    listed = [_AXIS.findall(axes) for axes in re.findall(r"\{(.*?)\}", dimensions)]
    groups = [[axis for axis in axes if axis[0] not in manual] for axes in listed]
    tiles, devices = mesh.arrange([*groups, [(name, "", "") for name in manual]] if manual else groups)
    copies = mesh.count // math.prod(tiles)
    if copies == mesh.count and not manual:
        return OpSharding()
    return OpSharding(
        type="OTHER",
        tile_assignment_dimensions=tiles + [copies] * (copies > 1),
        tile_assignment_devices=devices,
        replicate_on_last_tile_dim=copies > 1 and not manual,
        last_tile_dims=["MANUAL"] + ["REPLICATED"] * (copies > 1) if manual else [],
    )
