"""The shardings and frontend attributes of ops, arguments and results, whether spelled for XLA or for Shardy."""

from collections.abc import Iterable

from workbench.ir import Dictionary, Op, Opaque
from workbench.ir.attributes import spell_attribute
from workbench.protos import OpSharding
from workbench.xla.shardy.tilings import from_shardy, read_sharding


def frontend_attributes(attributes: Dictionary) -> dict[str, str]:
    given = attributes.get("mhlo.frontend_attributes")
    entries = given.items() if isinstance(given, Dictionary) else ()
    return {name: value if isinstance(value, str) else spell_attribute(value) for name, value in entries}


def sharding_of(op: Op, attributes: Dictionary | None = None) -> OpSharding | None:
    """The sharding of `op`, or the one among the `attributes` of one of its arguments or results."""
    attributes = op.attributes if attributes is None else attributes
    if (value := attributes.get("mhlo.sharding")) is not None:
        if not isinstance(value, str) or (sharding := read_sharding(value)) is None:
            raise op.error(f"has a sharding that XLA cannot read: {spell_attribute(value)}")
        return sharding
    if isinstance(value := attributes.get("sdy.sharding"), Opaque) and (members := from_shardy(op, value)):
        return members[0] if len(members) == 1 else tuple_sharding(members)
    return None


def tuple_sharding(members: Iterable[OpSharding]) -> OpSharding:
    """XLA lists the leaves of nested tuples."""
    leaves = [leaf for member in members for leaf in member.tuple_shardings or [member]]
    return OpSharding(type="TUPLE", tuple_shardings=leaves)
