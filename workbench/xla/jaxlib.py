"""Every use of jaxlib's internals: its MLIR, its HLO and its clients. Tried on JAX 0.10 and 0.12."""

import inspect
import os
import re
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from workbench.interrupts import deferred_interrupts
from workbench.ir import FileLocation, Function, Module, Op, Type, WorkbenchError, callee, parse_module, to_bytes
from workbench.ir.inlining import erase_unused_functions, inline_all
from workbench.ir.strings import quote
from workbench.xla.marks import TEXT_POSITION, Marked

with deferred_interrupts():
    import jax
    import jax.extend
    from jax._src import compiler, distributed, hardware_utils, pickle_util, xla_bridge
    from jax.experimental import topologies
    from jax.interpreters import mlir
    from jaxlib import _hlo, _jax, _profiler, xla_client
    from jaxlib.cpu import _lapack
    from jaxlib.mlir import ir, passmanager
    from jaxlib.mlir.dialects import mhlo, stablehlo

XlaError = _jax.JaxRuntimeError

CPU_FLAGS: dict[str, Any] = {}
"""The options that XLA needs to compile correctly for a CPU."""
if jax.__version_info__ < (0, 11):  # Its YNN fusions drop a NaN from a long maximum or minimum.
    CPU_FLAGS["xla_cpu_experimental_ynn_fusion_type"] = ",".join(
        f"LIBRARY_FUSION_TYPE_INDIVIDUAL_{kind}" for kind in ("DOT", "CONVOLUTION")
    )

_EXPAND_CHLO = "func.func(chlo-legalize-to-stablehlo)"
_FOLD_SHAPES = "func.func(canonicalize,stablehlo-canonicalize-dynamism)"
_FROM_VHLO = "vhlo-legalize-to-stablehlo"
_CALLEES = {"func.call": "callee", "stablehlo.composite": "decomposition"}
_PATIENT_COLLECTIVES = " ".join(
    f"--xla_cpu_collective_call_{limit}_timeout_seconds=86400" for limit in ("warn_stuck", "terminate")
)
_CONSTANTS_STAY = mlir.LoweringParameters(hoist_constants_as_args=False)
_MOST_UNTUPLED_TPU_ARGUMENTS = 2000
_CPU_DEVICES_PER_PROCESS = 8
_KEY_VALUE_MILLISECONDS = 60_000
# JAX 0.12 deprecates the class.
_single_device_sharding = (
    getattr(jax.sharding, "make_single_device_sharding", None) or jax.sharding.SingleDeviceSharding
)

stablehlo.register_stablehlo_passes()
mhlo.register_mhlo_passes()


# JAX's stages


class CallingConvention(NamedTuple):
    """How the `main` of a `Lowered` differs from the function that was lowered."""

    constants: Sequence[Any]
    """Arrays that the function closes over, which `main` takes first."""
    kept: Sequence[int]
    """The leaves of the arguments that `main` takes; the others are unused."""
    can_run: bool
    """Whether it was lowered for devices that are here."""


def calling_convention(lowered: Any) -> CallingConvention:
    lowering = lowered._lowering
    constants, devices = lowering.const_args, lowering._device_list
    kept = [index - len(constants) for index in lowering.compile_args["kept_var_idx"] if index >= len(constants)]
    is_here = devices is not None and not isinstance(devices[0].client, _jax.CompileOnlyPyClient)
    platforms = xla_bridge.expand_platform_alias(devices[0].platform) if is_here else []
    return CallingConvention(constants, kept, len(lowering._platforms) == 1 and lowering._platforms[0] in platforms)


def static_positions(function: Any) -> Sequence[int]:
    """Return the positions of the static arguments of what `jax.jit` or `jax.pmap` returned."""
    if hasattr(function, "_jit_info"):
        return tuple(function._jit_info.static_argnums)
    infer = inspect.getclosurevars(function.lower).nonlocals.get("infer_params")
    return tuple(inspect.getclosurevars(infer).nonlocals["static_broadcasted_tuple"]) if infer else ()


# MLIR


def from_mlir(module: Any) -> Module:
    """Return jaxlib's `ir.Module` as one of ours."""
    return parse_module(_generic_text(module), "<jax>")


def lower(function: Callable[..., Any], types: Sequence[Type], platform: str = "cpu", *, x64: bool = True) -> Module:
    """StableHLO for a JAX function of tensors of `types`: one function, `main`, with no calls and no CHLO."""
    prepare_jax()
    arguments = [jax.ShapeDtypeStruct(type_.shape, type_.dtype) for type_ in types]  # type: ignore[no-untyped-call]
    with jax.enable_x64(x64):
        traced = jax.jit(function, keep_unused=True).trace(*arguments)
        platforms = ("cuda" if platform == "gpu" else platform,)
        lowered = traced.lower(lowering_platforms=platforms, _private_parameters=_CONSTANTS_STAY).compiler_ir()
    _run_passes(lowered, _EXPAND_CHLO)
    module = parse_module(_generic_text(lowered, locations=False), "<jax>")
    # jaxlib's `inline` pass leaves `func.call` alone.
    inline_all(module.entry("main"), _called_function)
    erase_unused_functions(module.entry("main"))
    return module


def to_mlir(module: Module | Marked) -> Any:
    """`module` as jaxlib's `ir.Module`, which verifies it. A fault is an error at the op that has it."""
    marked = module if isinstance(module, Marked) else Marked(module)
    with _diagnosed(marked.error):
        return ir.Module.parse(marked.text, _context())


def verify(module: Module) -> None:
    """Raise an error at the first op that breaks a rule of StableHLO."""
    to_mlir(module)


def require_program(marked: Marked) -> Any:
    """As `to_mlir`, for a module that XLA is to compile."""
    if not any(op.name == "func.func" and op.attributes["sym_name"] == "main" for op in marked.root.children):
        raise marked.error("XLA needs a function @main, and this module has none", "")
    for op in marked.ops:
        if op.name.startswith("tf"):
            message = f"'{op.name}' op cannot be compiled by XLA; legalize the module to StableHLO first"
            raise WorkbenchError(message, op.location, op.id)
    return to_mlir(marked)


def require_tpu_types(marked: Marked) -> None:
    """Raise an error at the first op that takes or gives complex128, which no TPU computes with."""
    for op in marked.ops:
        if any("complex<f64>" in value.type.text for value in (*op.operands, *op.results)):
            message = f"'{op.name}' op uses complex128, which a TPU does not have; use complex64, or the device 'cpu'"
            raise WorkbenchError(message, op.location, op.id)


def without_chlo(module: Module) -> Module:
    """A copy in which each CHLO op is spelled out in StableHLO. Every op has its original's location and lineage."""
    marked = Marked(module)
    expanded = to_mlir(marked)
    with _diagnosed(marked.error):
        _run_passes(expanded, _EXPAND_CHLO)
        if any(op.name.startswith(("chlo.broadcast_", "chlo.scan")) for op in marked.ops):
            _run_passes(expanded, _FOLD_SHAPES)
    return marked.linked(parse_module(_generic_text(expanded)))


def read_text(text: str, file: str, first_line: int = 1) -> str:
    """The generic form, with locations, of text in StableHLO's, CHLO's, MHLO's, Shardy's or VHLO's syntax."""

    def error(message: str, place: str) -> WorkbenchError:
        position = TEXT_POSITION.search(place)
        line, column = map(int, position.groups()) if position else (first_line, 1)
        return WorkbenchError(message, FileLocation(file, line, column))

    with _diagnosed(error):
        parsed = ir.Module.parse(to_bytes("\n" * (first_line - 1) + text), _context())
        if _is_vhlo(parsed):
            _run_passes(parsed, f"vhlo-to-version{{target={stablehlo.get_current_version()}}}", _FROM_VHLO)
    return _generic_text(parsed).replace('loc("-":', f"loc({quote(file)}:")


def read_bytecode(data: bytes, file: str) -> Module:
    """The module in MLIR bytecode, which may be a portable artifact."""

    def error(message: str, place: str = "") -> WorkbenchError:
        return WorkbenchError(f"cannot read {file} as StableHLO bytecode: {message}")

    with _diagnosed(error):
        parsed = ir.Module.parse(data, _context())
        if _is_vhlo(parsed):
            try:
                parsed = jax.extend.mlir.deserialize_portable_artifact(data, _context())
            except XlaError as problem:
                raise error(summary(problem)) from None
    return parse_module(_generic_text(parsed), file)


def with_static_shapes(module: Module) -> Module:
    """A copy of a shape-polymorphic module, whose `main` now takes static shapes, with all other shapes refined."""
    marked = Marked(module)
    try:
        refined = jax.extend.mlir.refine_polymorphic_shapes(mlir.module_to_bytecode(to_mlir(marked)))
    except XlaError as problem:
        message = summary(problem)
        cause = re.search(r"error: (.*)", message)
        raise marked.error(f"shapes cannot be made static: {cause[1] if cause else message}", message) from None
    return marked.linked(read_bytecode(refined, "-"))


def _is_vhlo(module: Any) -> bool:
    return any(op.operation.name.startswith("vhlo.") for op in module.body.operations)


def _context() -> Any:
    # A context keeps every constant that it has ever read, so each use gets its own.
    context = mlir.make_ir_context()
    context.allow_unregistered_dialects = True
    return context


def _run_passes(module: Any, *passes: str) -> None:
    passmanager.PassManager.parse(f"builtin.module({','.join(passes)})", module.context).run(module.operation)


def _generic_text(module: Any, *, locations: bool = True) -> str:
    return str(module.operation.get_asm(print_generic_op_form=True, enable_debug_info=locations))


def _called_function(op: Op) -> Function | None:
    return callee(op, _CALLEES[op.name]) if op.name in _CALLEES else None


@contextmanager
def _diagnosed(error: Callable[[str, str], WorkbenchError]) -> Iterator[None]:
    """Turn MLIR's first diagnostic, a message and a place, into an error of ours."""
    try:
        yield
    except ir.MLIRError as problem:
        first = next(iter(problem.error_diagnostics), None)
        raise (error(first.message, str(first.location)) if first else error(problem.message, "")) from None


# HLO


@contextmanager
def _reading_hlo() -> Iterator[None]:
    try:
        yield
    except XlaError as problem:
        raise WorkbenchError(f"XLA cannot read this HLO: {summary(problem)}") from None


@_reading_hlo()
def hlo_to_text(serialized: bytes) -> str:
    return _whole_text(_hlo.HloModule.from_serialized_hlo_module_proto(serialized))


def _whole_text(module: Any) -> str:
    options = _hlo.HloPrintOptions()
    options.print_large_constants = True
    return str(module.to_string(options))


@_reading_hlo()
def hlo_from_text(text: str) -> bytes:
    return bytes(_hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto())


@_reading_hlo()
def hlo_to_bytecode(serialized: bytes) -> bytes:
    return bytes(jax.extend.mlir.hlo_to_stablehlo(serialized))


def hlo_to_generic_text(serialized: bytes) -> str:
    """The StableHLO for an `HloModuleProto`. An instruction without metadata has its name as its ops' location."""
    with _diagnosed(lambda message, place: WorkbenchError(f"XLA cannot read this HLO: {message}, at {place}")):
        return _generic_text(ir.Module.parse(hlo_to_bytecode(serialized), _context()))


def summary(problem: Exception) -> str:
    """XLA's message without its status code and its C++ stack."""
    message = re.split(r"\n\s*(?:=== Source Location Trace|\*\*\* Begin stack trace)", str(problem))[0]
    return re.sub(r"^[A-Z_]+: ", "", message).strip()


# Clients


def is_tpu_machine() -> bool:
    """Whether a TPU is attached: a chip that JAX knows on the PCI bus, or the device file of an older driver."""
    chips, _ = hardware_utils.num_available_tpu_chips_and_device_id()  # type: ignore[no-untyped-call]
    return bool(chips) or any(Path("/dev").glob("accel[0-9]*"))


def prepare_jax() -> None:
    """Call this before JAX may start its backends. They start without libtpu, unless a TPU is there or asked for."""
    if xla_bridge.backends_are_initialized():
        return
    _make_collectives_patient()
    is_tpu_requested = "tpu" in (jax.config.values["jax_platforms"] or "") or "JAX_FORCE_TPU_INIT" in os.environ
    if not (is_tpu_requested or is_tpu_machine()):
        jax.extend.backend.register_backend_factory("tpu", _no_tpu, fail_quietly=True)
    # The processes of a job agree on their devices when they start, so no more can be made later.
    if jax.distributed.is_initialized() and jax.config.values["jax_num_cpu_devices"] < 0:
        jax.config.update("jax_num_cpu_devices", _CPU_DEVICES_PER_PROCESS)  # type: ignore[no-untyped-call]


def _no_tpu() -> NoReturn:
    raise RuntimeError("no TPU chip is attached to this machine")


def start_backends() -> list[Any]:
    """Return JAX's clients, one for each platform, and start them if need be."""
    prepare_jax()
    try:
        # JAX would take an interrupted start, with only some of its backends, for a complete one.
        with nullcontext() if jax.distributed.is_initialized() else deferred_interrupts():
            return list(jax.extend.backend.backends().values())
    except RuntimeError as problem:
        raise WorkbenchError(f"JAX cannot start: {problem}") from None


def bind_cpu_collectives(host: str) -> None:
    """Make the CPU backend of a job listen at `host` for the other processes. Call this before it starts."""

    def make_client() -> Any:
        return xla_bridge.make_cpu_client(_jax.make_gloo_tcp_collectives(distributed.global_state.client, host))

    if jax.config.values["jax_cpu_collectives_implementation"] == "gloo":
        jax.extend.backend.register_backend_factory("cpu", make_client, fail_quietly=False)


@cache
def _make_collectives_patient() -> None:
    """Keep XLA from aborting the process when a CPU replica waits a minute for one that the host holds up.

    The limit is a flag, which XLA reads once. The environment is put back: other builds of XLA may not know it.
    """
    given = os.environ.get("XLA_FLAGS")
    if given and given.strip() and not given.lstrip().startswith("--"):  # The name of a file of flags.
        return
    with deferred_interrupts():
        os.environ["XLA_FLAGS"] = f"{_PATIENT_COLLECTIVES} {given or ''}"
        xla_client.CompileOptions().executable_build_options.debug_options  # noqa: B018  (reads the flags)
        if given is None:
            del os.environ["XLA_FLAGS"]
        else:
            os.environ["XLA_FLAGS"] = given


@cache
def job_secret() -> str:
    """Return a random string that is the same in every process of the job. No process waits for another."""
    client, key = distributed.global_state.client, "workbench/secret"
    assert client is not None
    with suppress(XlaError):  # Another process was first.
        client.key_value_set(key, secrets.token_hex())
    return str(client.blocking_key_value_get(key, _KEY_VALUE_MILLISECONDS))


class JobStore:
    """The keys and values that the coordinator of a job holds for all its processes. Any thread may use it."""

    def __init__(self) -> None:
        state: Any = distributed.global_state
        self._client = state.client
        self.process: int = state.process_id
        self.processes: int = state.num_processes

    def put(self, key: str, value: bytes) -> None:
        with self._reaching():
            self._client.key_value_set_bytes(key, value, allow_overwrite=True)

    def get(self, key: str, timeout: float = 0) -> bytes | None:
        """Return the value of `key`, or None if it has none after `timeout` seconds."""
        with self._reaching("NOT_FOUND", "DEADLINE_EXCEEDED"):
            if timeout:
                return bytes(self._client.blocking_key_value_get_bytes(key, int(timeout * 1000)))
            return bytes(self._client.key_value_try_get_bytes(key))
        return None

    def delete(self, key: str) -> None:
        with self._reaching():
            self._client.key_value_delete(key)

    def count(self, key: str) -> int:
        """Return how often the processes have called this for `key`, this call included."""
        with self._reaching():
            return int(self._client.key_value_increment(key, 1))

    @contextmanager
    def _reaching(self, *harmless: str) -> Iterator[None]:
        try:
            yield
        except XlaError as problem:
            if not str(problem).startswith(harmless):
                raise WorkbenchError(f"the job's coordinator does not answer: {summary(problem)}") from None


def link_lapack() -> None:
    """Bind XLA's LAPACK calls to SciPy's. JAX does so only when it emits one, and an unbound call ends the process."""
    with deferred_interrupts():
        _lapack.initialize()


def new_cpu_devices(count: int) -> list[Any]:
    """The virtual devices of a new client: JAX's own has a fixed number, and belongs to the user."""
    return list(xla_client.make_cpu_client(num_devices=count).devices())


private_cpu_devices = cache(new_cpu_devices)


def compile_and_load(
    module: Any,
    devices: Sequence[Any],
    replicas: int,
    cores: int,
    callbacks: Sequence[Any] = (),
    *,
    disabled_passes: str = "",
    quick_code: bool = False,
) -> Any:
    """A `LoadedExecutable` for an `ir.Module`. `disabled_passes` are names with commas between.

    If the user has given JAX a directory for its persistent cache, that is used, by JAX's own rules.
    """
    options = _compile_options(module, devices, replicas, cores)
    if disabled_passes:
        options.executable_build_options.debug_options.xla_disable_hlo_passes = disabled_passes
    if quick_code and devices[0].platform == "cpu":
        options.executable_build_options.debug_options.xla_backend_optimization_level = 0
    client, listed = devices[0].client, xla_client.DeviceList(tuple(devices))
    if callbacks or not jax.config.values["jax_compilation_cache_dir"]:
        return client.compile_and_load(module, listed, options, list(callbacks))
    if "sym_name" not in module.operation.attributes:  # JAX names the file after it.
        module.operation.attributes["sym_name"] = ir.StringAttr.get("main", module.context)
    cached: Any = compiler.compile_or_get_cached
    if "devices" in inspect.signature(cached).parameters:  # JAX 0.12 goes by the list alone.
        return cached(client, module, np.array(devices), options, [], listed)
    return cached(client, module, options, [], listed)


def copy_to_device(array: NDArray[Any], device: Any) -> jax.Array:
    """What `jax.device_put` does, without the dispatch that costs more than a small copy."""
    described = jax.core.ShapedArray(array.shape, array.dtype)
    sharding = _single_device_sharding(device)
    placed: jax.Array = xla_client.batched_device_put(described, sharding, [array], [device], True, enable_x64=True)
    return placed


def topology_devices(target: str) -> list[Any]:
    """The devices of a TPU topology, as JAX has them on such a machine. This loads libtpu."""
    generation, _, grid = target.partition(":")
    chips = [*map(int, grid.split("x")), 1]
    options: dict[str, Any] = {}
    if 1 in chips[:2]:  # A host has up to 2x2 chips, and older libtpu assumes that each is full.
        options["chips_per_host_bounds"] = [min(chips[0], 2), min(chips[1], 2), 1]
    if generation == "v4":  # A machine runs a chip's two cores as one device; a topology does so only if asked.
        options["chip_config_name"] = "megacore"
    return list(topologies.get_topology_desc(target, "tpu", **options).devices)


def compile_only(
    text: bytes, devices: Sequence[Any], replicas: int, cores: int, flags: Mapping[str, str | bool]
) -> Any:
    """An executable to look at: for devices that are there, or for those of a TPU topology, which need not be."""
    module = ir.Module.parse(text, _context())
    options = _compile_options(module, devices, replicas, cores, flags)
    client = devices[0].client
    compile_ = client.compile if devices[0].platform == "tpu" else client.compile_and_load
    return compile_(module, xla_client.DeviceList(tuple(devices)), options)


def statistics(executable: Any) -> dict[str, Any]:
    """The optimized `hlo` of an `Executable`, its `flops` and its `memory`."""
    sizes = executable.get_compiled_memory_stats()
    memory = {
        "arguments": sizes.argument_size_in_bytes,
        "outputs": sizes.output_size_in_bytes - sizes.alias_size_in_bytes,
        "temporaries": sizes.temp_size_in_bytes,
        "code": sizes.generated_code_size_in_bytes,
    }
    flops = executable.cost_analysis().get("flops", 0.0)
    return {"hlo": optimized_text(executable), "flops": flops, "memory": memory}


def optimized_text(executable: Any) -> str:
    return _whole_text(executable.hlo_modules()[0])


def cost_analysis(serialized: bytes) -> dict[str, float]:
    """Return XLA's figures for an `HloModuleProto` as it stands, such as `flops` and `bytes accessed`."""
    prepare_jax()
    module = _hlo.HloModule.from_serialized_hlo_module_proto(serialized)
    return dict(_jax.hlo_module_cost_analysis(jax.extend.backend.get_backend("cpu"), module))


def profiled_events(run: Callable[[], object]) -> list[tuple[float, float, dict[str, Any]]]:
    """Call `run` under XLA's profiler. Return the start and the end of each event, in nanoseconds, and its notes."""
    options = _profiler.ProfileOptions()
    options.python_tracer_level, options.enable_hlo_proto = 0, False
    session = _profiler.ProfilerSession(options)
    try:
        run()
    finally:
        data = jax.profiler.ProfileData.from_serialized_xspace(session.stop())
    events = (event for plane in data.planes for line in plane.lines for event in line.events)
    return [(event.start_ns, event.end_ns, dict(event.stats)) for event in events]


def execute(executable: Any, arguments: Sequence[jax.Array]) -> list[list[jax.Array]]:
    """For each result, its array on each local device. This returns when the program has ended."""
    launched = executable.execute_sharded(arguments, with_tokens=True)
    launched.consume_token().block_until_ready()  # A program that only talks to the host has no result to wait for.
    return list(launched.disassemble_into_single_device_arrays())


def transfer_callback(
    device: Any, function: Callable[..., Any], sends: Mapping[int, Type], receives: Mapping[int, Type]
) -> Any:
    """What a TPU calls when all channels of `sends` have sent. The results go to the channels of `receives`."""

    def shapes(channels: Mapping[int, Type]) -> list[Any]:
        return [xla_client.Shape.array_shape(type_.dtype, type_.shape) for type_ in channels.values()]

    make = device.client.make_python_callback_from_host_send_and_recv
    return make(function, shapes(sends), shapes(receives), list(sends), list(receives), pickle_util.dumps)


def _compile_options(
    module: Any, devices: Sequence[Any], replicas: int, cores: int, flags: Mapping[str, str | bool] | None = None
) -> Any:
    assignment = np.reshape([device.id for device in devices], (replicas, cores))
    overrides: dict[str, Any] = {**(CPU_FLAGS if devices[0].platform == "cpu" else {}), **(flags or {})}
    options = jax.extend.backend.get_compile_options(
        replicas, cores, assignment, overrides, detailed_logging=False, backend=devices[0].client
    )
    children = [op.operation for op in module.body.operations]
    # On its way through HLO, Shardy keeps the meshes in an attribute.
    notes = module.operation.attributes
    has_meshes = "mhlo.frontend_attributes" in notes and "xla.sdy.meshes" in str(notes["mhlo.frontend_attributes"])
    uses_shardy = has_meshes or any(op.name == "sdy.mesh" for op in children)
    options.executable_build_options.use_shardy_partitioner = uses_shardy
    options.executable_build_options.use_spmd_partitioning = cores > 1 or uses_shardy
    if devices[0].platform == "tpu":
        count = len(ir.SymbolTable(module.operation)["main"].regions[0].blocks[0].arguments)
        options.parameter_is_tupled_arguments = count > _MOST_UNTUPLED_TPU_ARGUMENTS
    return options
