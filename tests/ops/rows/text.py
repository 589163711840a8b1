import numpy as np

from tests.ops.table import WIDE, boolean, c64, call, f16, f32, f64, i16, i32, i64, ints, row, string, u8

TEXT = (string,)


def strings(*items):
    return np.array([item.encode() for item in items], object)


@row("AsString", (*WIDE, f16, c64), rounds=3)
def float_as_string(draw):
    style = draw.choice({}, {"scientific": True}, {"shortest": True}, {"width": 9, "fill": "0"})
    return call(draw.array(draw.shape(0, 2)), precision=draw.choice(-1, 2), **style)


@row("AsString", (i32, i64, u8, boolean, f32))
def plain_as_string(draw):
    return call(draw.with_edges((20,)), **({"width": 5} if draw.dtype == i32 else {}))


@row("StringToNumber", WIDE)
def to_float(draw):
    return call(strings("1.5", " -2e3 ", "inf", "nan", "7", ".5", "0x10"), out_type=draw.dtype)


@row("StringToNumber", (i32, i64))
def to_integer(draw):
    return call(strings("15", " -2 ", "007"), out_type=draw.dtype)


@row("StringJoin", TEXT, rounds=3)
def join(draw):
    shape = draw.shape(0, 2)
    return call([draw.array(draw.choice((), shape)) for _ in range(3)], separator=draw.choice("", "é-"))


@row("ReduceJoin", TEXT, rounds=6)
def reduce_join(draw):
    return call(draw.array((2, 3, 2)), ints(*draw.axes(3)), keep_dims=draw.flag(), separator="|")


@row("StringLength", TEXT, rounds=3)
def length(draw):
    return call(draw.array((3, 4)), unit=draw.choice("BYTE", "UTF8_CHAR"))


@row("Substr", TEXT, rounds=4)
def substr(draw):
    shape = draw.choice((), (3,))
    positions, lengths = draw.array(shape, i32, -4, 4), draw.array(shape, i32, 0, 9)
    return call(strings("größer", "Tensor", "flow"), positions, lengths, unit=draw.choice("BYTE", "UTF8_CHAR"))


@row("StringLower StringUpper", TEXT, rounds=3)
def change_case(draw):
    return call(strings("Größe É", "aB"), encoding=draw.choice("", "utf-8"))


@row("StringStrip EncodeBase64", TEXT, rounds=2)
def of_text(draw):
    return call(draw.array())


@row("DecodeBase64", TEXT)
def decode_base64(draw):
    return call(strings("", "YQ", "YWI=", "-_8"))


@row("DecodeRaw", (u8, i16, f32), rounds=2)
def decode_raw(draw):
    return call(strings("abcdefgh", "12345678"), out_type=draw.dtype, little_endian=draw.flag())


@row("StringSplitV2", TEXT, rounds=4)
def split(draw):
    return call(draw.array((8,)), np.array(draw.choice(b"", b","), object), maxsplit=draw.choice(-1, 1))


@row("RegexFullMatch StaticRegexFullMatch RegexReplace StaticRegexReplace", TEXT, rounds=4)
def regex(draw):
    texts = {"pattern": draw.choice(r"([[:alpha:]]+).*", r"(\w),", r"\s*(\d+)\s*")}
    flags = {"replace_global": draw.flag()} if "Replace" in draw.name else {}
    texts |= {"rewrite": r"<\1\0>"} if flags else {}
    if "Static" in draw.name:
        return call(draw.array((12,)), **texts, **flags)
    return call(draw.array((12,)), *[np.array(text.encode(), object) for text in texts.values()], **flags)


@row("StringFormat", (f16, f32, f64, i64, boolean, string), rounds=3)
def string_format(draw):
    tensors = [draw.with_edges(draw.shape(0, 3)), draw.array((7,))]
    return call(tensors, template="é {} and {}.", placeholder="{}", summarize=draw.choice(-1, 1, 3))


@row("StringToHashBucketFast", TEXT)
def hash_bucket(draw):
    return call(of_every_length(), num_buckets=draw.choice(2**63 - 1, 2**62 + 1))


@row("StringToHashBucketStrong", TEXT, rounds=2)
def keyed_hash_bucket(draw):
    return call(of_every_length(), num_buckets=2**63 - 1, key=draw.choice([1, 2], [-3, 2**62]))


def of_every_length():
    data = np.random.default_rng(0).bytes(400)
    return np.array([data[size : 2 * size] for size in range(200)], object)
