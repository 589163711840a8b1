"""A pass of TensorFlow's as a `Pass`: it hands the module to a child process, and takes back what that leaves."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

from workbench.child_process import Answer, ChildDied
from workbench.dialects.tf import facts
from workbench.dialects.tf.harmless_ops import attribute_strings, objection_to_op
from workbench.importers.tensorflow_package import tensorflow_process
from workbench.importers.tensorflow_passes import abi, worker
from workbench.importers.tensorflow_passes.diagnostics import failure_of_pass, read_diagnostics, refusal_of_text
from workbench.importers.tensorflow_passes.pairing import Addresses, addresses_of, follow
from workbench.importers.text import parse
from workbench.ir import Journal, Module, OpRecord, WorkbenchError, parse_module
from workbench.ir.journal import current_journal
from workbench.ir.provenance import UntrustedError
from workbench.passes import ModulePass, Step
from workbench.passes.registry import unknown_name
from workbench.stages.editing import Edit

_OUTPUT = "<TensorFlow's output>"


class TensorFlowPass(ModulePass):
    """TensorFlow's own pass, from the installed package."""

    compiler = "tensorflow"

    def __init__(self, spec: abi.PassSpec, options: str) -> None:
        self.spec, self.verbatim_options = spec, options
        self.name = spec.name  # type: ignore[misc]

    def run(self, module: Module) -> None:
        with _bridge.lock:
            _bridge.run(self.spec, module)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorFlowPass) and self.spec == other.spec

    def __hash__(self) -> int:
        return hash(self.spec)

    def __repr__(self) -> str:
        return f"<TensorFlow's {self.name}>"


def steps_named(name: str, options: str = "", phase: str = "") -> list[Step]:
    """Return TensorFlow's pass of this name, or the passes of its pipeline. `options` are as `tf-opt` takes them."""
    passes = _passes_named(name, options.strip())
    is_pipeline = [pass_.name for pass_ in passes] != [name]
    return [Step(pass_, name if is_pipeline else phase) for pass_ in passes]


@cache
def _passes_named(name: str, options: str) -> list[TensorFlowPass]:
    abi.package_directory()
    with _bridge.lock:
        try:
            if found := _bridge.ask(partial(worker.steps, name, options)):
                return [TensorFlowPass(spec, own_options) for spec, own_options in found]
            raise unknown_name("TensorFlow pass", name, _bridge.ask(abi.bridge_names))
        except ChildDied as death:
            raise WorkbenchError(f"TensorFlow crashed while it was making the pass {name}: {death.message}") from None


class _Bridge:
    """The child process, and which of our snapshots the module in its memory is."""

    def __init__(self) -> None:
        self.lock, self.child = threading.Lock(), tensorflow_process()
        self.record: OpRecord | None = None
        self.addresses: Addresses = {}

    def ask(self, task: Callable[[], Answer]) -> Answer:
        if not self.child.is_running:
            self.record = None
        return self.child.call(task)

    def run(self, spec: abi.PassSpec, module: Module) -> None:
        before = module.snapshot()
        is_loaded = self.child.is_running and before is self.record
        self.record = None  # Until both sides are known to agree again.
        try:
            if not is_loaded:
                self._load(module)
            outcome = self.ask(partial(worker.run, spec))
        except ChildDied as death:
            raise WorkbenchError(f"TensorFlow crashed: {death.message}") from None
        diagnostics = read_diagnostics(outcome.diagnostics)
        if not outcome.has_succeeded:
            if outcome.printed:
                with suppress(WorkbenchError):  # What it left is only to be looked at, and may be past reading.
                    self._adopt(module, parse_module(outcome.printed.text, _OUTPUT, verified=False), outcome.printed)
            raise failure_of_pass(diagnostics, self.child.log(), [*before.walk(), *module.snapshot().walk()])
        if outcome.printed:
            self._adopt(module, parse(outcome.printed.text, _OUTPUT), outcome.printed)
        if journal := current_journal():
            journal.diagnostics += diagnostics
        self.record = module.snapshot()

    def _load(self, module: Module) -> None:
        _require_harmless(module)
        loaded = self.ask(partial(worker.load, module.text(locations=True)))
        if isinstance(loaded, str):
            raise refusal_of_text(loaded)
        self.addresses = addresses_of(module.snapshot(), loaded)

    def _adopt(self, module: Module, result: Module, printed: abi.Printed) -> None:
        before, journal = module.snapshot(), current_journal() or Journal()
        after, self.addresses = follow(before, self.addresses, result.snapshot(), printed.addresses, journal)
        if after is not before:
            with Journal().recording():  # Swapping the body is not what the pass did.
                Edit(after).run(module)


def _require_harmless(module: Module) -> None:
    """TensorFlow folds constants by running ops, so an untrusted module may hold none that reaches outside it."""
    for op in () if module.provenance.trusted else module.walk():
        if op.dialect == "tf" and facts(op.name):
            name, attribute = op.name.removeprefix("tf."), partial(attribute_strings, op)
            if objection := objection_to_op(name, attribute, lambda index: None, None):
                raise UntrustedError(
                    f"TensorFlow's passes may run the '{op.name}' op, which {objection}", op.location, op.id
                )


_bridge = _Bridge()
