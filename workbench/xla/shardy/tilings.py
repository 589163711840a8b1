"""Reading shardings that name the axes of a mesh, as the tiles that each core holds."""

import math
import re
from collections.abc import Iterable, Sequence

import numpy as np

from workbench.ir import Module, Op, Opaque
from workbench.protos import OpSharding, decode_sharding, sharding_text

_ON_MESH = re.compile(
    r"""\{mesh(?P<axes>\[[^\]]*\])(?:, device_ids=\((?P<devices>[0-9,]+)\))?, """
    r"""(?:(?P<kind>replicated|manual)|\[(?P<dimensions>[^\]]*)\](?:, manual=\{(?P<manual>[^{}]*)\})?)\}"""
)
_TENSOR_SHARDING = re.compile(r"<(?:@([\w$.]+)|mesh(<\[.*?\][^>]*>)), \[(.*?)\]")
_AXIS = re.compile(r'"([^"]*)"(?:(?::|, sub_axis_info = )\(([0-9]+)\)([0-9]+))?')
_Axis = tuple[str, str, str]
"""An axis's name; and for a part of it, the size of what precedes the part, and the part's own."""


def read_sharding(value: str) -> OpSharding | None:
    """As `decode_sharding`, and also for the spelling of newer XLA: `{mesh['x'=2], [{'x'}, {}]}`."""

    def as_tiles(leaf: re.Match[str]) -> str:
        if leaf["kind"]:
            return f"{{{leaf['kind']}}}"
        mesh = _Mesh(f"{leaf['axes']} device_ids={leaf['devices'] or ''}")
        manual = [name for name, _, _ in _AXIS.findall(leaf["manual"] or "")]
        is_known = all(name in mesh.sizes for name, _, _ in _AXIS.findall(leaf["dimensions"]))
        return sharding_text(_tiling(mesh, leaf["dimensions"], manual)) if is_known else leaf[0]

    return decode_sharding(_ON_MESH.sub(as_tiles, value.replace("'", '"')) if "{mesh[" in value else value)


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
