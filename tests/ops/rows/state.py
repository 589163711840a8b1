import numpy as np

from tests.ops.table import FLOATS, NUMBERS, WIDE, bf16, call, f32, f64, i32, i64, ints, row, string, u32, u64
from workbench.ops.handles import OptionalValue, TensorList, Variable

PHILOX, THREEFRY, AUTO_SELECT = ints(1, 2, 3)


@row("ReadVariableOp", (f32, i64, string))
def read(draw):
    return call(Variable(draw.array()), dtype=draw.dtype)


@row("VariableShape VarIsInitializedOp DisableCopyOnRead", rounds=2)
def inspect_variable(draw):
    return call(Variable(draw.array()))


@row("AssignVariableOp AssignAddVariableOp AssignSubVariableOp", NUMBERS)
def assign(draw):
    shape = draw.shape()
    return call(Variable(draw.array(shape)), draw.array(shape))


@row("ResourceCountUpTo", (i32, i64))
def count_up_to(draw):
    return call(Variable(draw.array(())), limit=9, T=draw.dtype)


def _list(draw, count=4):
    items = [draw.array((2, 3)) for _ in range(count)]
    return TensorList((items[0], None, *items[2:]), draw.dtype, (2, 3))


_LISTED = (f32, i64)


@row("EmptyTensorList TensorListReserve", _LISTED)
def new_list(draw):
    return call(ints(2, 3), np.int32(3), element_dtype=draw.dtype)


@row("TensorListFromTensor", (f32, string))
def from_tensor(draw):
    return call(draw.array((3, 2)), draw.choice(ints(2), ints(-1), np.int32(-1)))


@row("TensorListLength ZerosLike Identity Shape", _LISTED)
def one_list(draw):
    return call(_list(draw))


@row("TensorListElementShape", rounds=4)
def element_shape(draw):
    return call(TensorList((), f32, draw.choice(None, (None, 3), ())), shape_type=draw.index_type())


@row("TensorListPushBack", _LISTED)
def push_back(draw):
    return call(_list(draw), draw.array((2, 3)))


@row("TensorListPopBack TensorListStack", _LISTED, rounds=2)
def read_list(draw):
    return call(_list(draw, draw.choice(2, 4)), np.int32(-1), element_dtype=draw.dtype)


@row("TensorListStack")
def stack_nothing(draw):
    return call(TensorList((), f32, (None, 3)), ints(2, -1), element_dtype=f32)


@row("TensorListGetItem", _LISTED, rounds=2)
def get_item(draw):
    items = TensorList(_list(draw).items, draw.dtype, None)
    return call(items, np.int32(draw.integer(0, 1)), ints(-1, 3), element_dtype=draw.dtype)


@row("TensorListSetItem", _LISTED, rounds=2)
def set_item(draw):
    return call(_list(draw), np.int32(draw.integer(0, 6)), draw.array((2, 3)), resize_if_index_out_of_bounds=True)


@row("TensorListGather", _LISTED, rounds=2)
def gather(draw):
    return call(_list(draw), draw.indices((draw.choice(0, 5),), 4, i32), ints(2, 3), element_dtype=draw.dtype)


@row("TensorListScatter TensorListScatterV2", _LISTED)
def scatter(draw):
    return call(draw.array((2, 3)), ints(3, 0), ints(3), *[np.int32(draw.choice(-1, 6))] * ("V2" in draw.name))


@row("TensorListScatterIntoExistingList", _LISTED)
def scatter_into(draw):
    return call(_list(draw), draw.array((2, 2, 3)), ints(4, 0))


@row("TensorListResize", rounds=3)
def resize(draw):
    return call(_list(draw), np.int32(draw.integer(0, 7)))


@row("TensorListSplit", _LISTED)
def split(draw):
    return call(draw.array((5, 2)), ints(-1, 2), np.array([2, 0, 3], i64))


@row("TensorListConcat", _LISTED)
def concat(draw):
    items = TensorList((draw.array((1, 3)), draw.array((2, 3))), draw.dtype, None)
    return call(items, element_dtype=draw.dtype, element_shape=[None, 3])


@row("TensorListConcatV2", _LISTED)
def concat_uneven(draw):
    items = TensorList((draw.array((1, 3)), None, draw.array((2, 3))), draw.dtype, (None, 3))
    return call(items, ints(-1, 3), np.array([1, 4, 2], i64), element_dtype=draw.dtype)


@row("TensorListConcatLists")
def concat_lists(draw):
    return call(_list(draw), _list(draw, 2), element_dtype=f32)


@row("AddN")
def add_lists(draw):
    return call([_list(draw), TensorList(_list(draw).items[::-1], f32, (2, 3))])


@row("AddN")
def add_optionals(draw):
    return call([OptionalValue((draw.array((2,)),)) for _ in range(2)])


@row("OptionalFromValue")
def optional_from_value(draw):
    return call([draw.array(), draw.array(dtype=i32)])


@row("OptionalNone StatelessRandomGetAlg")
def no_operands(draw):
    return call()


@row("OptionalHasValue ZerosLike", rounds=3)
def one_optional(draw):
    return call(OptionalValue(draw.choice(None, (draw.array(),))))


@row("OptionalGetValue")
def optional_get_value(draw):
    return call(
        OptionalValue((draw.array(), draw.array(dtype=i32))), output_types=[f32, i32], output_shapes=[None, None]
    )


def _seed(draw):
    return draw.with_edges((2,)) if draw.dtype.kind == "i" else draw.array((2,), draw.index_type(), -(2**30), 2**30)


def _key_and_counter(draw):
    """The counter is about to carry into its high word."""
    key, high = draw.random.integers(0, 2**64, 2, u64)
    return np.array([key]), np.array([2**64 - 2, high], u64)


def _sample(draw, *source, **attributes):
    shape = draw.index((*draw.shape(0, 2), 7))
    if "UniformInt" in draw.name:
        return shape, *source, draw.array((), low=-90, high=0), draw.array((), low=1, high=2**30), attributes
    return shape, *source, {**attributes, "dtype": draw.dtype}


@row("StatelessRandomUniform", FLOATS, slack=0)
@row("StatelessRandomNormal StatelessTruncatedNormal", FLOATS)
@row("StatelessRandomUniformInt StatelessRandomUniformFullInt", (i32, i64))
def from_seed(draw):
    *operands, attributes = _sample(draw, _seed(draw))
    return call(*operands, **attributes)


@row("StatelessRandomUniformV2", FLOATS, slack=0)
@row("StatelessRandomNormalV2 StatelessTruncatedNormalV2", WIDE)
@row("StatelessRandomUniformIntV2", (i32, i64))
@row("StatelessRandomUniformFullIntV2", (i32, u32, u64))
def from_key(draw):
    *operands, attributes = _sample(draw, *_key_and_counter(draw), draw.choice(PHILOX, AUTO_SELECT))
    return call(*operands, **attributes)


@row("StatelessRandomUniformV2 StatelessRandomNormalV2 StatelessTruncatedNormalV2", WIDE, xla=True)
@row("StatelessRandomUniformIntV2 StatelessRandomUniformFullIntV2", (i32, i64), xla=True)
def from_threefry(draw):
    key, counter = _key_and_counter(draw)
    *operands, attributes = _sample(draw, key, counter[1:], THREEFRY)
    return call(*operands, **attributes)


@row("RandomUniform RandomStandardNormal TruncatedNormal", FLOATS, compiles=False)
@row("RandomUniformInt", (i32, i64), compiles=False)
def from_own_state(draw):
    *operands, attributes = _sample(draw, seed=draw.integer(1, 2**40), seed2=draw.integer(-99, 99))
    return call(*operands, **attributes)


def _state(draw):
    return Variable(np.concatenate(_key_and_counter(draw)[::-1]).astype(i64))


@row("StatefulUniform StatefulStandardNormalV2 StatefulTruncatedNormal", WIDE)
@row("StatefulUniformInt StatefulUniformFullInt", (i32, i64))
def from_variable(draw):
    *operands, attributes = _sample(draw)
    return call(_state(draw), np.int64(PHILOX), *operands, **attributes)


@row("RngReadAndSkip", rounds=2)
def read_and_skip(draw):
    return call(_state(draw), PHILOX, np.uint64(draw.integer(0, 99)))


@row("RngSkip")
def skip(draw):
    return call(_state(draw), np.int64(PHILOX), np.int64(5))


@row("StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg", (i32, i64), harsh=())
def key_counter(draw):
    return call(_seed(draw))


@row("XlaRngBitGenerator", (u32, u64), rounds=4, xla=True)
def bit_generator(draw):
    algorithm, words = draw.choice((PHILOX, 3), (PHILOX, 2), (AUTO_SELECT, 2), (THREEFRY, 2))
    return call(
        algorithm,
        draw.random.integers(0, 2**63, words, u64),
        ints(*draw.shape(0, 3, may_be_empty=False)),
        dtype=draw.dtype,
    )


@row("StatelessMultinomial", WIDE)
def stateless_multinomial(draw):
    return call(
        np.where(np.eye(3, 5), -np.inf, draw.array((3, 5))), np.int32(7), _seed(draw), output_dtype=draw.index_type()
    )


@row("Multinomial", (f32, f64), compiles=False)
def multinomial(draw):
    return call(draw.array((3, 5)), np.int32(7), seed=draw.integer(1, 2**40), seed2=4)


@row("RandomShuffle", (f32, string), compiles=False)
def shuffle(draw):
    return call(draw.array((9, 2)), seed=draw.integer(1, 2**40), seed2=4)


@row("StatelessShuffle", (f32, i64))
def stateless_shuffle(draw):
    return call(draw.array((9, 2)), *_key_and_counter(draw), PHILOX)


@row("StatelessParameterizedTruncatedNormal", xla=True, harsh=(), slack=10)
def parameterized_truncated_normal(draw):
    means, deviations, low, high = draw.gentle((3,), low=-1, high=1), draw.positive(()), *np.array([-1, 2], draw.dtype)
    return call(ints(4, 3), ints(5, draw.integer(0, 99)), means, deviations, low, high)


@row("StochasticCastToInt", (bf16, f32), xla=True, harsh=())
def stochastic_cast(draw):
    x = np.concatenate([draw.array((40,), low=-200, high=200), draw.with_edges((10,))])
    key, counter = draw.gentle((1,), u64, 0, 2**40), draw.gentle((2,), u64, 0, 2**40)
    return call(x, key, counter, np.int32(draw.integer(1, 2)), Tout=draw.choice("int8", "int32"))


@row("DeviceIndex")
def device_index(draw):
    return call(device_names=["GPU", "CPU", "TPU"])


@row("_EagerConst _ArrayToList _ListToArray", harsh=())
def hand_on(draw):
    if draw.name == "_EagerConst":
        return call(draw.array())
    types = {"out_types": [f32, f32]} if draw.name == "_ArrayToList" else {"T": f32, "N": 2}
    return call([draw.array(), draw.array()], **types)
