"""MLIR's pass manager inside the TensorFlow package, driven through its C++ ABI. Call this only in a child process.

TensorFlow's Python API runs whole pipelines, and many of their passes cannot be named on their own. So a pipeline is
built, one pass object is taken out of it, and that is run alone.

In the Itanium ABI `this` is the first argument, a `StringRef` or a `function_ref` is two, and a `unique_ptr` is passed
by address. Objects are built in zeroed buffers larger than they are.
"""

import ctypes
import importlib.util
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import c_bool, c_char_p, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from workbench.ir import WorkbenchError, from_bytes, to_bytes
from workbench.passes.pipelines import CLUSTERING, EXPORT, RUNTIME_LOWERING

_LIBRARY, _EXTENSION = "libtensorflow_cc.so.2", "python/_pywrap_mlir.so"
_SYMBOLS: dict[str, tuple[str, Any]] = {
    "DialectRegistry": ("_ZN4mlir15DialectRegistryC1Ev", None),
    "registerAllExtensions": ("_ZN4mlir4func21registerAllExtensionsERNS_15DialectRegistryE", None),
    "RegisterAllHloDialects": ("_ZN3xla22RegisterAllHloDialectsERN4mlir15DialectRegistryE", None),
    "MLIRContext": ("_ZN4mlir11MLIRContextC1ERKNS_15DialectRegistryENS0_9ThreadingE", None),
    "~MLIRContext": ("_ZN4mlir11MLIRContextD1Ev", None),
    "LoadImporterDialects": ("_ZN10tensorflow6tf2xla2v220LoadImporterDialectsERN4mlir11MLIRContextE", None),
    "DeserializeMlirModule": (
        "_ZN10tensorflow21DeserializeMlirModuleEN4llvm9StringRefEPN4mlir11MLIRContextEPNS2_11OwningOpRefINS2_8ModuleOpEEE",
        None,
    ),
    "TF_Message": ("TF_Message", c_char_p),
    "RegisterRuntimeLowering": (
        "_ZN10tensorflow13tfrt_compiler47RegisterTPULowerClusterToRuntimeOpsPassPipelineEv",
        None,
    ),
    "PassManager": ("_ZN4mlir11PassManagerC1EPNS_11MLIRContextEN4llvm9StringRefENS_13OpPassManager7NestingE", None),
    "~PassManager": ("_ZN4mlir11PassManagerD1Ev", None),
    "PassManager::run": ("_ZN4mlir11PassManager3runEPNS_9OperationE", c_bool),
    "parsePassPipeline": (
        "_ZN4mlir17parsePassPipelineEN4llvm9StringRefERNS_13OpPassManagerERNS0_11raw_ostreamE",
        c_bool,
    ),
    "OpPassManager::begin": ("_ZN4mlir13OpPassManager5beginEv", ctypes.POINTER(c_void_p)),
    "OpPassManager::size": ("_ZNK4mlir13OpPassManager4sizeEv", c_size_t),
    "OpPassManager::nest": ("_ZN4mlir13OpPassManager4nestEN4llvm9StringRefE", c_void_p),
    "OpPassManager::addPass": (
        "_ZN4mlir13OpPassManager7addPassESt10unique_ptrINS_4PassESt14default_deleteIS2_EE",
        None,
    ),
    "OpPassManager::getOpAnchorName": ("_ZNK4mlir13OpPassManager15getOpAnchorNameEv", "StringRef"),
    "OpPassManager::getDependentDialects": (
        "_ZNK4mlir13OpPassManager20getDependentDialectsERNS_15DialectRegistryE",
        None,
    ),
    "Pass::printAsTextualPipeline": ("_ZN4mlir4Pass22printAsTextualPipelineERN4llvm11raw_ostreamEb", None),
    "OpPrintingFlags": ("_ZN4mlir15OpPrintingFlagsC1Ev", None),
    "OpPrintingFlags::enableDebugInfo": ("_ZN4mlir15OpPrintingFlags15enableDebugInfoEbb", None),
    "Operation::print": ("_ZN4mlir9Operation5printERN4llvm11raw_ostreamERKNS_15OpPrintingFlagsE", None),
    "Operation::erase": ("_ZN4mlir9Operation5eraseEv", None),
    "walk": (
        "_ZN4mlir6detail4walkINS_15ForwardIteratorEEEvPNS_9OperationEN4llvm12function_refIFvS4_EEENS_9WalkOrderE",
        None,
    ),
    "ParallelDiagnosticHandler": ("_ZN4mlir25ParallelDiagnosticHandlerC1EPNS_11MLIRContextE", None),
    "~ParallelDiagnosticHandler": ("_ZN4mlir25ParallelDiagnosticHandlerD1Ev", None),
    "setOrderIDForThread": ("_ZN4mlir25ParallelDiagnosticHandler19setOrderIDForThreadEm", None),
    "ParallelDiagnosticHandlerImpl::print": (
        "_ZNK4mlir6detail29ParallelDiagnosticHandlerImpl5printERN4llvm11raw_ostreamE",
        None,
    ),
    "raw_fd_ostream": ("_ZN4llvm14raw_fd_ostreamC1EibbNS_11raw_ostream11OStreamKindE", None),
    "~raw_fd_ostream": ("_ZN4llvm14raw_fd_ostreamD1Ev", None),
}
"""By the C++ name: the symbol, and what it returns."""

_BRIDGE = (CLUSTERING, RUNTIME_LOWERING, EXPORT)
_MODULE = "builtin.module"
_NO_THREADS, _EXPLICIT_NESTING, _PRE_ORDER, _FILE_STREAM = 0, 1, 0, 1
_OBJECT_WORDS = 256


class _StringRef(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_size_t))

    def __str__(self) -> str:
        return from_bytes(ctypes.string_at(self.data, self.size))


class PassSpec(NamedTuple):
    """Enough to make a pass again."""

    name: str
    options: str
    """All of them, as MLIR prints them."""
    pipeline: str
    """Pipeline text that TensorFlow builds it from."""
    position: int
    """Among the passes of that text."""


class Printed(NamedTuple):
    text: str
    """With locations."""
    addresses: list[int]
    """Of the module's ops in the order of the text, the module first. An op keeps its address while it lives."""


class _Held(NamedTuple):
    """A pass inside a pass manager."""

    anchor: str
    pointer: c_void_p
    """The `unique_ptr` itself, in the manager's memory."""


def package_directory() -> Path:
    """Return where TensorFlow is installed, or raise if its passes cannot be run here. Any process may call this."""
    if sys.platform != "linux":
        raise WorkbenchError(f"TensorFlow's own passes can be run only on Linux, not on {sys.platform}")
    package = importlib.util.find_spec("tensorflow")
    if package is None or package.origin is None:
        raise WorkbenchError(
            "TensorFlow's own passes need TensorFlow; install it with: pip install 'tpu-workbench[tensorflow]'"
        )
    return Path(package.origin).parent


def passes_of(name: str, options: str = "") -> list[PassSpec]:
    """Return the passes of TensorFlow's pipeline, or the one pass, of this name. Empty if it knows neither.

    A pass of the bridge is the bridge's own object, with whatever its constructor was given, unless options differ.
    """
    in_bridge = [spec for pipeline in _BRIDGE for spec in _specs(pipeline) if spec.name == name]
    try:
        specs = _registered(f"{name}{{{options}}}" if options else name)
    except WorkbenchError as error:
        if "does not refer to a registered pass" not in error.message:
            raise
        offered = [spec for spec in in_bridge if set(options.split()) <= set(spec.options.split())]
        if in_bridge and not offered:
            raise WorkbenchError(f"TensorFlow offers {name} only as the bridge runs it, not with {options}") from None
        return offered[:1]
    return [next((own for own in in_bridge if own[:2] == spec[:2]), spec) for spec in specs]


def bridge_names() -> list[str]:
    return [*_BRIDGE, *(spec.name for pipeline in _BRIDGE for spec in _specs(pipeline))]


class Session:
    """A module in TensorFlow's memory. `module` is null if TensorFlow does not accept the text."""

    def __init__(self, text: str) -> None:
        self.context, self.module, status = _new_context(), c_void_p(), _memory()
        _call("DeserializeMlirModule", status, *_string(text), self.context, ctypes.byref(self.module))
        self.diagnostics = "" if self.module else from_bytes(_call("TF_Message", status))
        """What MLIR reported while it read the text, or during the last `run`."""

    def run(self, spec: PassSpec) -> bool:
        """Run one pass and then MLIR's verifier. Return whether both succeeded."""
        with _manager(self.context, spec.pipeline) as whole, _manager(self.context) as single, self._listening():
            anchor, pointer = _held_by(whole)[spec.position]
            target = single if anchor == _MODULE else c_void_p(_call("OpPassManager::nest", single, *_string(anchor)))
            _call("OpPassManager::addPass", target, ctypes.byref(pointer))  # This moves it out of `whole`.
            return bool(_call("PassManager::run", single, self.module))

    @contextmanager
    def _listening(self) -> Iterator[None]:
        """MLIR's default handler drops warnings, and its usual one opens every file that a location names."""
        handler = _construct("ParallelDiagnosticHandler", self.context)
        _call("setOrderIDForThread", handler, c_size_t(0))
        try:
            yield
            implementation = c_void_p(handler[0])  # Its only member.
            self.diagnostics = _written(lambda out: _call("ParallelDiagnosticHandlerImpl::print", implementation, out))
        finally:
            _call("~ParallelDiagnosticHandler", handler)

    def printed(self) -> Printed:
        flags = _construct("OpPrintingFlags")
        _call("OpPrintingFlags::enableDebugInfo", flags, True, False)
        addresses: list[int] = []
        visit = ctypes.CFUNCTYPE(None, c_void_p, c_void_p)(lambda _, op: addresses.append(op))
        _call("walk", self.module, visit, None, _PRE_ORDER)
        return Printed(_written(lambda stream: _call("Operation::print", self.module, stream, flags)), addresses)

    def close(self) -> None:
        if self.module:
            _call("Operation::erase", self.module)
        _call("~MLIRContext", self.context)


@cache
def _functions() -> dict[str, Any]:
    """Look every symbol up before any is called, so that another version is refused rather than crashed."""
    directory = package_directory()
    refusal = f"the TensorFlow in {directory} does not let its passes be run one by one, as version 2.22 does"
    if missing := [name for name in (_LIBRARY, _EXTENSION) if not (directory / name).exists()]:
        raise WorkbenchError(f"{refusal}: it has no {missing[0]}")
    library, functions = ctypes.CDLL(str(directory / _LIBRARY)), {}
    for name, (symbol, result) in _SYMBOLS.items():
        if not hasattr(library, symbol):
            raise WorkbenchError(f"{refusal}: its {_LIBRARY} does not export {name}")
        functions[name] = library[symbol]
        functions[name].restype = _StringRef if result == "StringRef" else result
    # Importing the whole package would take seconds. The first call of this extension registers the passes.
    extension = importlib.util.spec_from_file_location(Path(_EXTENSION).stem, directory / _EXTENSION)
    assert extension is not None
    importlib.util.module_from_spec(extension).ExperimentalRunPassPipeline("module {}", "cse", False)
    functions["RegisterRuntimeLowering"]()
    return functions


def _call(name: str, *arguments: object) -> Any:
    return _functions()[name](*arguments)


def _memory() -> Any:
    return (c_void_p * _OBJECT_WORDS)()


def _construct(name: str, *arguments: object) -> Any:
    _call(name, this := _memory(), *arguments)
    return this


def _string(text: str) -> tuple[bytes, c_size_t]:
    data = to_bytes(text)
    return data, c_size_t(len(data))


def _written(write: Callable[[Any], object]) -> str:
    """Return what `write` puts in the `raw_ostream` that it is given."""
    with tempfile.TemporaryFile() as file:
        stream = _construct("raw_fd_ostream", file.fileno(), False, False, _FILE_STREAM)
        write(stream)
        _call("~raw_fd_ostream", stream)
        file.seek(0)
        return from_bytes(file.read())


@cache
def _registry() -> Any:
    registry = _construct("DialectRegistry")
    _call("registerAllExtensions", registry)  # Without these, inlining silently does nothing.
    _call("RegisterAllHloDialects", registry)
    # Any dialect that a pass of the bridge may emit can then be read back.
    with _manager(_bare_context(), ",".join(_BRIDGE)) as manager:
        _call("OpPassManager::getDependentDialects", manager, registry)
    return registry


@cache
def _bare_context() -> Any:
    return _construct("MLIRContext", _construct("DialectRegistry"), _NO_THREADS)


def _new_context() -> Any:
    context = _construct("MLIRContext", _registry(), _NO_THREADS)
    _call("LoadImporterDialects", context)
    return context


@contextmanager
def _manager(context: Any, pipeline: str = "") -> Iterator[Any]:
    manager = _construct("PassManager", context, *_string(_MODULE), _EXPLICIT_NESTING)
    try:
        succeeded: list[bool] = []
        errors = _written(
            lambda stream: succeeded.append(_call("parsePassPipeline", *_string(pipeline), manager, stream))
        )
        if not succeeded[0]:
            reason = errors.partition("\n")[0].rpartition("error: ")[2] or "an option has a value that it cannot take"
            raise WorkbenchError(f"TensorFlow cannot make the pass {pipeline}: {reason}")
        yield manager
    finally:
        _call("~PassManager", manager)


@cache
def _adaptor_layout() -> tuple[int | None, int]:
    """Measure the pass that runs a nested manager: return its vtable, and how far into it that manager lies."""
    with _manager(_bare_context()) as manager:
        nested = _call("OpPassManager::nest", manager, *_string("func.func"))
        adaptor = _call("OpPassManager::begin", manager)[0]
        return c_void_p.from_address(adaptor).value, nested - adaptor


def _held_by(manager: Any) -> list[_Held]:
    """Return the passes of a manager that has not run, with those of nested managers in their place."""
    adaptor_vtable, nested_offset = _adaptor_layout()
    anchor, pointers = str(_call("OpPassManager::getOpAnchorName", manager)), _call("OpPassManager::begin", manager)
    held = []
    for index in range(_call("OpPassManager::size", manager)):
        if c_void_p.from_address(pointers[index]).value == adaptor_vtable:
            held += _held_by(c_void_p(pointers[index] + nested_offset))
        else:
            address = ctypes.addressof(pointers.contents) + index * ctypes.sizeof(c_void_p)
            held.append(_Held(anchor, c_void_p.from_address(address)))
    return held


def _registered(spelling: str) -> list[PassSpec]:
    """Return the passes that TensorFlow's registry makes of `spelling`, nested in the op that they run on."""
    try:
        return _specs(spelling)
    except WorkbenchError as error:
        if anchor := re.search(r"restricted to '([\w.]+)'", error.message):
            return _specs(f"{anchor[1]}({spelling})")
        raise


@cache
def _specs(pipeline: str) -> list[PassSpec]:
    def spec(position: int, held: _Held) -> PassSpec:
        spelling = _written(lambda stream: _call("Pass::printAsTextualPipeline", held.pointer, stream, False))
        name, _, options = spelling.partition("{")
        return PassSpec(name, " ".join(options.removesuffix("}").split()), pipeline, position)

    with _manager(_bare_context(), pipeline) as manager:
        return [spec(position, held) for position, held in enumerate(_held_by(manager))]
