"""The shardings and frontend attributes of ops, arguments and results, whether spelled for XLA or for Shardy."""

import math
import re
from collections.abc import Iterable, Sequence

import numpy as np

from workbench.ir import Dictionary, Module, Op, Opaque
from workbench.ir.attributes import spell_attribute
from workbench.protos import OpSharding, decode_sharding

_TENSOR_SHARDING = re.compile(r"<(?:@([\w$.]+)|mesh(<\[.*?\][^>]*>)), \[(.*?)\]")
_AXIS = re.compile(r'"([^"]*)"(?::\(([0-9]+)\)([0-9]+))?')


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
        _tiling(inlined or Module.around(op).body.symbols[symbol]["mesh"].body, dimensions, manual)
        for symbol, inlined, dimensions in _TENSOR_SHARDING.findall(attribute.body)
    ]


def _tiling(mesh: str, dimensions: str, manual: Sequence[str]) -> OpSharding:
    sizes = {name: int(size) for name, size in re.findall(r'"([^"]*)"=([0-9]+)', mesh)}
    count = math.prod(sizes.values())
    devices = np.array(re.findall("[0-9]+", mesh.partition("device_ids")[2]) or range(count), int)
    if not sizes:
        return OpSharding(type="MAXIMAL", tile_assignment_devices=devices) if "device_ids" in mesh else OpSharding()
    if set(manual) == set(sizes):
        return OpSharding(type="MANUAL")
    coordinates = dict(zip(sizes, np.unravel_index(range(count), list(sizes.values())), strict=True))
    tiles, places = [], np.zeros(count, int)
    listed = [_AXIS.findall(axes) for axes in re.findall(r"\{(.*?)\}", dimensions)]
    groups = [[axis for axis in axes if axis[0] not in manual] for axes in listed]
    for axes in (*groups, *([[(name, "", "") for name in manual]] if manual else [])):
        tiles.append(1)
        for name, before, part in axes:
            size = int(part or sizes[name])
            places = places * size + coordinates[name] // (sizes[name] // int(before or 1) // size) % size
            tiles[-1] *= size
    copies = count // math.prod(tiles)
    if copies == count and not manual:
        return OpSharding()
    return OpSharding(
        type="OTHER",
        tile_assignment_dimensions=tiles + [copies] * (copies > 1),
        tile_assignment_devices=devices[np.argsort(places, kind="stable")],
        replicate_on_last_tile_dim=copies > 1 and not manual,
        last_tile_dims=["MANUAL"] + ["REPLICATED"] * (copies > 1) if manual else [],
    )
