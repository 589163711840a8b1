"""The exporter against jaxlib's own converter, on what JAX emits."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special

from workbench import parse
from workbench.protos import HloModuleProto, HloProto
from workbench.xla import choose_devices, hlo_text, jaxlib, to_hlo
from workbench.xla.devices import host_device
from workbench.xla.executable import Executable


def sample(shape, dtype):
    dtype, random = np.dtype(dtype), np.random.default_rng(0)
    if dtype.kind == "c":
        return (random.normal(size=shape) + 1j * random.normal(size=shape)).astype(dtype)
    return (
        random.integers(0, 2 if dtype.kind == "b" else 7, shape)
        if "int" in dtype.name or dtype.kind == "b"
        else random.uniform(0.1, 0.9, shape)
    ).astype(dtype)


def each(module, names, *operands):
    return [getattr(module, name)(*operands) for name in names.split()]


def loop(x):
    def step(state):
        count, total = state
        return count + 1, lax.cond(count % 2 == 0, lambda: total + x, lambda: total * x[0])

    scanned = lax.scan(lambda total, row: (total + row, total), x[0], x)
    return lax.while_loop(lambda state: state[0] < 9 * x[0, 0] + 3, step, (0, x)), scanned


def convolutions(x):
    image, kernel = x.reshape(2, 3, 2, 2), x.reshape(2, 2, 1, 6)
    numbers = ("NHWC", "HWIO", "NCHW")
    grouped = lax.conv_general_dilated(image, kernel, (2, 1), [(1, 2), (0, -1)], (1, 3), (2, 1), numbers, 2)
    return grouped, jax.grad(
        lambda k: lax.conv_general_dilated(image, k, (1, 1), "SAME", None, None, numbers, 2).sum()
    )(kernel)


def indexing(x):
    rows = jnp.array([3, 0, 0, 2])
    batched = jax.vmap(lambda row, index: row.at[index].mul(row[index]))(x, rows)
    return (
        x[rows, 1:5:2],
        x.at[rows].add(1),
        batched,
        lax.dynamic_update_slice(x, lax.dynamic_slice(x, (1, 2), (2, 2)), (0, 0)),
    )


def solvers(x):
    square = x @ x.T + jnp.eye(4, dtype=x.dtype)
    factor = jnp.tril(square)
    solved = lax.linalg.triangular_solve(factor, x, left_side=True, lower=True, transpose_a=True)
    return solved, jnp.linalg.cholesky(square), jnp.linalg.inv(square), jnp.linalg.eigvalsh(square)


def windows(x):
    pooled = jax.value_and_grad(lambda y: lax.reduce_window(y, -np.inf, lax.max, (2, 3), (1, 2), "SAME").sum())(x)
    return (
        pooled,
        lax.reduce_window(x, 0.0, lax.add, (2, 2), (1, 1), [(1, 0), (0, 2)], (1, 2), (2, 1)),
        jnp.cumsum(x, 1),
    )


def random_bits(x):
    key = jnp.arange(4, dtype="uint32")
    return jax.random.normal(jax.random.key(1), (3,)), [
        lax.rng_bit_generator(key, (5,), algorithm=kind) for kind in lax.RandomAlgorithm
    ]


UNARY = (
    "abs cbrt ceil cos exp exp2 expm1 floor is_finite log log1p logistic neg round rsqrt sign sin sqrt square tan tanh"
)
SPECIAL = "acos asin asinh atan atanh bessel_i1e cosh digamma erf erf_inv erfc lgamma sinh"
PROGRAMS = {
    "unary": (lambda x: (each(lax, UNARY, x), jnp.log2(x)), "float32"),
    "special": (lambda x: (each(lax, SPECIAL, x), lax.acosh(x + 1), lax.nextafter(x, x + 1), special.zeta(x + 2, x)), "float32"),
    "special in half precision": (lambda x: each(lax, SPECIAL, x), "bfloat16"),
    "binary": (lambda x: each(lax, "add atan2 div eq ge lt max min mul pow rem sub", x, x[::-1]), "float64"),
    "bits": (lambda x: (each(lax, "bitwise_and bitwise_or bitwise_xor shift_left shift_right_arithmetic shift_right_logical", x, x[::-1]), each(lax, "bitwise_not clz population_count", x)), "int16"),
    "complex": (lambda x: (each(lax, "abs acos conj exp imag log1p real sqrt tan", x), lax.complex(x.imag, x.real)), "complex64"),
    "conversions": (lambda x: (x.astype("int8"), x > 0.5, lax.bitcast_convert_type(x, "uint8"), lax.reduce_precision(x, 4, 3)), "float32"),
    "scalar operands": (lambda x: (lax.clamp(x[0, 0], x, x[0, 0] + 0.1), lax.select(x[0, 0] > 0, x, -x)), "float32"),
    "shapes": (lambda x: (x.T, jnp.concatenate([x, x], 1), lax.pad(x, x[0, 0], [(1, -1, 2), (0, 2, 0)]), lax.broadcast_in_dim(x[:1], (3, 2, 6), (0, 2)), lax.optimization_barrier((x, x[0]))), "uint8"),
    "reductions": (lambda x: (x.sum(0), x.argmax(1), jnp.sort(x), jnp.argsort(x, 0), lax.top_k(x, 2), lax.approx_max_k(x, 2)), "float32"),
    "products": (lambda x: (jnp.einsum("ab,ab->a", x, x), jnp.dot(x, x.T, precision="highest"), jnp.dot(x, x.T, precision="F32_F32_F32")), "float32"),
    "transforms": (lambda x: (jnp.fft.fft2(x), jnp.fft.ifft(x), jnp.fft.irfft(jnp.fft.rfft(x))), "float32"),
    "composite": (lax.composite(lambda x: x * 2, name="mine.double", version=3), "float32"),
    "branches": (lambda x: lax.switch(x[0, 0], [lambda: (x, x[0]), lambda: (-x, x[1]), lambda: (x * 2, x[2])]), "int32"),
    **{function.__name__: (function, "float32") for function in (loop, convolutions, indexing, solvers, windows, random_bits)},
}  # fmt: skip
ELEMENTS = """
    bool int4 int8 int16 int32 int64 uint4 uint8 uint16 uint32 uint64 bfloat16 float16 float32 float64 complex64
    complex128 float8_e3m4 float8_e4m3 float8_e4m3fn float8_e4m3fnuz float8_e4m3b11fnuz float8_e5m2 float8_e5m2fnuz
    float8_e8m0fnu float4_e2m1fn int2 uint2
"""


def lowered(function, *arguments, platform="cpu"):
    with jax.enable_x64(True), jax.default_device(host_device()):
        return jax.jit(function, keep_unused=True).trace(*arguments).lower(lowering_platforms=(platform,))


def oracle(text):
    computation = jaxlib._jax.mlir.mlir_module_to_xla_computation(text, False, False)
    return HloProto(hlo_module=HloModuleProto.FromString(computation.as_serialized_hlo_module_proto()))


def run(program, *arguments):
    return list(map(np.asarray, Executable(program, choose_devices(1, "cpu")).run([arguments])[0]))


def reread(proto):
    """Through text, which XLA verifies more strictly than a proto."""
    return HloProto(hlo_module=HloModuleProto.FromString(jaxlib.hlo_from_text(hlo_text(proto))))


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_export_computes_what_jax_does(name):
    function, dtype = PROGRAMS[name]
    x = sample((4, 6), dtype)
    program = lowered(function, x)
    with jax.enable_x64(True):
        # JAX 0.12 runs CHLO's acos in float32, where the HLO that it exports rounds each step to 16 bits, as ours does.
        is_rounded = name == "special in half precision"
        expected = run(oracle(program.as_text()), x) if is_rounded else jax.tree.leaves(program.compile()(x))
    for have, want in zip(run(reread(to_hlo(parse(program.as_text()))), x), map(np.asarray, expected), strict=True):
        assert (have.dtype, have.shape) == (want.dtype, want.shape)
        np.testing.assert_allclose(
            have.astype(complex), want.astype(complex), rtol=1e-5 if want.dtype.kind in "fc" else 0
        )


def test_constants_of_every_element_type():
    constants = [(sample(shape, dtype)) for dtype in ELEMENTS.split() for shape in [(), (2, 60)]]
    constants += [
        np.array([-8, -1, 7], "int4"),
        np.array([2**64 - 1, 0], "uint64"),
        np.array([np.nan, -np.inf, -0.0], "float32"),
        np.zeros((0, 3)),
    ]
    for have, want in zip(run(to_hlo(jaxlib.lower(lambda: constants, []))), constants, strict=True):
        assert (have.dtype, have.shape, have.tobytes()) == (want.dtype, want.shape, want.tobytes())


@pytest.mark.parametrize(
    ("function", "opcode"),
    [
        (lambda x: lax.linalg.cholesky(x[:, :4], symmetrize_input=False), "cholesky"),
        (lambda x: lax.linalg.triangular_solve(x[:, :4], x, left_side=True, unit_diagonal=True), "triangular-solve"),
        (lambda x: jnp.dot(x, x.T, precision="BF16_BF16_F32_X6"), "dot"),
        (lambda x: lax.dot(x, x.T, precision=("high", "highest")), "dot"),
        (lambda x: lax.ragged_dot(x, jnp.ones((2, 6, 3), x.dtype), jnp.array([1, 3], "int32")), "ragged-dot"),
        (lambda x: lax.exp(x, accuracy=lax.Tolerance(atol=0.5, ulps=2)), "exponential"),
        (lambda x: lax.sqrt(x, accuracy=lax.AccuracyMode.HIGHEST), "sqrt"),
        (lambda x: lax.rng_uniform(x[0, 0], x[0, 1], (3,)), "rng"),
        (lambda x: jnp.sort(x, stable=True), "sort"),
        (lambda x: x.at[jnp.array([1, 2])].add(1, indices_are_sorted=True, unique_indices=True), "scatter"),
        (jax.ffi.ffi_call("mine", jax.ShapeDtypeStruct((4, 6), "float32"), input_layouts=[(1, 0)], output_layouts=(1, 0), input_output_aliases={0: 0}), "custom-call"),
    ],
)  # fmt: skip
def test_options_that_no_cpu_result_shows(function, opcode):
    def described(proto):
        *_, line = re.findall(rf"= (\S+) {opcode}\(.*?\)(.*)", hlo_text(proto))
        return line[0], re.sub(r", (metadata=\{.*?\}|to_apply=[^,]+)", "", line[1])

    text = lowered(function, sample((4, 6), "float32"), platform="tpu").as_text()
    assert described(to_hlo(parse(text))) == described(oracle(text))


def test_shardy_programs_are_partitioned_alike():
    devices = choose_devices(4, "cpu")
    mesh, spec = jax.sharding.Mesh(np.reshape(devices.members, (2, 2)), ("a", "b")), jax.sharding.PartitionSpec

    def function(x):
        x = lax.with_sharding_constraint(x * 2, jax.NamedSharding(mesh, spec(None, ("b", "a"))))
        return jax.shard_map(
            lambda shard: lax.psum(shard, "a"), mesh=mesh, in_specs=spec("a", "b"), out_specs=spec(None, "b")
        )(x)

    x = sample((4, 8), "float32")
    shardings = {"in_shardings": jax.NamedSharding(mesh, spec("b")), "out_shardings": jax.NamedSharding(mesh, spec())}
    module = parse(jax.jit(function, **shardings).lower(x).as_text())
    proto = to_hlo(module)
    assert "sharding={devices=[2,1,2]0,2,1,3 last_tile_dim_replicate}" in hlo_text(proto)
    for program in module, proto:
        for (result,) in Executable(program, devices, cores=4).run([[x[:2]], [x[2:]]] * 2):
            np.testing.assert_allclose(result, 2 * (x[:2] + x[2:]), rtol=1e-6)
