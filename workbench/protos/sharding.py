"""`OpSharding`, and XLA's text for it: `{devices=[2,1]0,1}`."""

import math
import re
from collections.abc import Iterable

import numpy as np

from workbench.protos.encoding import decode
from workbench.protos.messages import OpSharding

_NUMBERS = r"[0-9]{1,9}(?:,[0-9]{1,9})*"
_KINDS = "replicated|manual|unknown|unreduced"
_METADATA = re.compile(r'metadata=\{(?:"(?:[^"\\]|\\.)*+"|\{(?:"(?:[^"\\]|\\.)*+"|[^{}"])*+\}|[^{}"])*+\}')
_LEAF = re.compile(
    rf"\{{(?:(?P<kind>{_KINDS})|maximaldevice=(?P<device>-?[0-9]{{1,9}})|devices=\[(?P<tiles>{_NUMBERS})\]"
    rf"(?:(?P<listed>{_NUMBERS})|<=\[(?P<reshape>{_NUMBERS})\](?:T\((?P<order>{_NUMBERS})\))?)"
    rf"(?:(?P<replicates>last_tile_dim_replicate)|last_tile_dims=\{{(?P<last>(?:{_KINDS})(?:,(?:{_KINDS}))*)\}})?)"
    r"(?:shard_(?P<group_type>as|like)(?P<group>[0-9]{1,9}))?\}"
)


def parse_sharding(text: str) -> OpSharding | None:
    """The sharding that XLA's `text` spells, or None if it spells none."""
    text = re.sub(r"/\*.*?\*/|\s", "", _METADATA.sub("", text))
    if whole := _LEAF.fullmatch(text):
        return _leaf(whole)
    matches = list(_LEAF.finditer(text))
    members = [_leaf(match) for match in matches]
    if text != f"{{{','.join(match[0] for match in matches)}}}" or None in members:
        return None
    return OpSharding(type=OpSharding.TUPLE, tuple_shardings=members)


def decode_sharding(value: str) -> OpSharding | None:
    """The sharding in an attribute, which holds XLA's text or the binary form; None if it holds neither."""
    return parse_sharding(value) if value.lstrip(" ").startswith("{") else decode(OpSharding, value)


def sharding_text(sharding: OpSharding) -> str:
    if sharding.type == OpSharding.TUPLE:
        return f"{{{', '.join(map(sharding_text, sharding.tuple_shardings))}}}"
    if sharding.type == OpSharding.OTHER:
        text = _tiling_text(sharding)
    elif sharding.type == OpSharding.MAXIMAL:
        text = f"maximal device={_joined(sharding.tile_assignment_devices)}"
    else:
        text = _kind(sharding.type)
    if sharding.is_shard_group:
        text += f" shard_{'like' if sharding.shard_group_type else 'as'} {sharding.shard_group_id}"
    return f"{{{text}}}"


def sharding_devices(sharding: OpSharding) -> list[int]:
    """The core of each tile, in row-major order, whether they are listed or given as an iota."""
    if not (sizes := list(sharding.iota_reshape_dims)):
        return list(sharding.tile_assignment_devices)
    return list(np.arange(math.prod(sizes)).reshape(sizes).transpose(sharding.iota_transpose_perm).ravel().tolist())


def _leaf(match: re.Match[str]) -> OpSharding | None:
    def numbers(group: str) -> list[int]:
        return [int(item) for item in match[group].split(",")] if match[group] else []

    if match["kind"]:
        sharding = OpSharding(type=match["kind"].upper())
    elif match["device"]:
        sharding = OpSharding(type="MAXIMAL", tile_assignment_dimensions=[1], tile_assignment_devices=numbers("device"))
    else:
        tiles, listed, reshape = numbers("tiles"), numbers("listed"), numbers("reshape")
        order = numbers("order") or list(range(len(reshape)))
        if math.prod(tiles) != (len(listed) or math.prod(reshape)) or sorted(order) != list(range(len(reshape))):
            return None
        sharding = OpSharding(
            type="OTHER",
            tile_assignment_dimensions=tiles,
            tile_assignment_devices=listed,
            iota_reshape_dims=reshape,
            iota_transpose_perm=order,
            replicate_on_last_tile_dim=bool(match["replicates"]),
            last_tile_dims=match["last"].upper().split(",") if match["last"] else [],
        )
    if match["group"]:
        group = {"shard_group_id": int(match["group"]), "shard_group_type": match["group_type"].upper()}
        sharding.MergeFrom(OpSharding(is_shard_group=True, **group))
    return sharding


def _tiling_text(sharding: OpSharding) -> str:
    text = f"devices=[{_joined(sharding.tile_assignment_dimensions)}]"
    if sharding.iota_reshape_dims:
        order = list(sharding.iota_transpose_perm)
        text += f"<=[{_joined(sharding.iota_reshape_dims)}]" + (
            f"T({_joined(order)})" if order != sorted(order) else ""
        )
    else:
        text += _joined(sharding.tile_assignment_devices)
    if sharding.replicate_on_last_tile_dim:
        text += " last_tile_dim_replicate"
    if sharding.last_tile_dims:
        text += f" last_tile_dims={{{', '.join(map(_kind, sharding.last_tile_dims))}}}"
    return text


def _kind(number: int) -> str:
    return str(OpSharding.Type.Name(number)).lower() if number in OpSharding.Type.values() else "unknown"


def _joined(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))
