"""Making stages of the sections of a dump."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from workbench.dialects.tf import are_cast_compatible
from workbench.importers.dump_sections import Section
from workbench.importers.reconciling import reconcile
from workbench.importers.text import parse
from workbench.ir import (
    Diagnostic,
    FunctionType,
    Journal,
    Module,
    OpRecord,
    WorkbenchError,
    collector_paused,
    parse_module,
)
from workbench.ir.errors import UnknownSyntaxError
from workbench.passes.pipelines import CLUSTERING, EXPORT, PIPELINES, RUNTIME_LOWERING
from workbench.progress import progress
from workbench.stages import Stage
from workbench.stages.stage import Source

_TPU_OPS = ("tf.TPUReplicateMetadata", "tf_device.cluster", "tf_device.cluster_func", "tf._TPUCompileMlir")


def stages_of(found: Iterable[Section | WorkbenchError]) -> list[Stage]:
    """A stage for each pass. A dump may hold several programs: the largest for a TPU comes first, then the others."""
    items = list(found)
    reader = _Reader([item for item in items if isinstance(item, Section)])
    with collector_paused():
        for position in progress(range(len(items)), "reading dumps", label=lambda position: f"section {position}"):
            item = items[position]
            if isinstance(item, Section):
                reader.read(item)
            else:
                reader.problems.append(item)
    if not reader.programs:
        raise reader.problems[0].note("nothing else in the dump can be read either")
    for program in reader.programs:
        program.finish()
    main = max(reader.programs, key=_Program.importance)
    for problem in reader.problems:
        warning = Diagnostic("warning", f"this part of the dump is left out: {problem.message}", problem.location)
        main.stages[0].diagnostics.append(warning)
    others = [program for program in reader.programs if program is not main]
    for other in others:
        entry = _Entry.of(other.stages[0].record)
        other.stages[0].phase = f"@{entry.symbol}" if entry else "another module"
    return [stage for program in (main, *others) for stage in program.stages]


def read_module(section: Section) -> Module:
    """A lone function may call others that are not there, and a pass that failed may leave anything."""
    file, line = section.start.file, section.start.line
    if not section.text:
        raise WorkbenchError("there is no module or function here", section.start)
    if section.is_function or section.has_failed:
        try:
            return parse_module(section.text, file, first_line=line, verified=False)
        except UnknownSyntaxError:
            pass
    return parse(section.text, file, first_line=line)


@dataclass(frozen=True)
class _Entry:
    symbol: str
    signature: FunctionType

    @staticmethod
    def of(module: OpRecord) -> _Entry | None:
        functions = _functions(module).values()
        marked = [op for op in functions if "tf.entry_function" in op.attributes]
        public = [op for op in functions if op.attributes.get("sym_visibility") in (None, "public")]
        found = next((op.attributes for op in marked or public if "function_type" in op.attributes), None)
        return _Entry(found["sym_name"], found["function_type"]) if found else None


def _take_the_same_calls(first: OpRecord, second: OpRecord) -> bool:
    one, other = _Entry.of(first), _Entry.of(second)
    if one is None or other is None:
        return one is other
    sides = [(one.signature.inputs, other.signature.inputs), (one.signature.results, other.signature.results)]
    return one.symbol == other.symbol and all(
        len(a) == len(b) and all(map(are_cast_compatible, a, b)) for a, b in sides
    )


def _functions(module: OpRecord) -> dict[str, OpRecord]:
    return {op.attributes["sym_name"]: op for op in module.children if "sym_name" in op.attributes}


@dataclass(eq=False)
class _Program:
    """The stages of one module."""

    stages: list[Stage]
    text: str
    """Of the last section."""
    labels: set[str] = field(default_factory=set)
    running: Section | None = None
    """The `before` of the pass that has no stage yet."""
    has_lost_its_after: bool = False
    last_function: str | None = None

    @property
    def record(self) -> OpRecord:
        return self.stages[-1].record

    def importance(self) -> tuple[bool, int]:
        first = self.stages[0].record
        return any(first.walk(*_TPU_OPS)), sum(1 for _ in first.walk())

    def reconciled(self, module: OpRecord, is_function: bool, journal: Journal) -> OpRecord:
        if not is_function:
            return reconcile(self.record, module, journal)
        ops, known = {op.id: op for op in self.record.children}, _functions(self.record)
        for symbol, function in _functions(module).items():
            function = reconcile(known[symbol], function, journal) if symbol in known else function
            ops[function.id] = function
        changed = self.record.with_children(ops.values())
        return self.record if changed == self.record else changed

    def add(self, section: Section, record: OpRecord, journal: Journal) -> None:
        previous = self.stages[-1]
        is_same_run = section.name == previous.name and self.last_function not in (None, section.function)
        if section.function and is_same_run and previous.before:  # A function pass has a section for each function.
            self.stages.pop()
            journal.replaced_by |= previous.journal.replaced_by
            journal.copied |= previous.journal.copied
            previous = previous.before
        if section.has_failed:
            journal.diagnostics.append(Diagnostic("error", f"the pass {section.name} failed", section.start))
        stage = Stage(
            name=section.name,
            record=record,
            previous=previous,
            phase=section.phase or _pipeline_of(section.name) or previous.phase,
            journal=journal,
            source=previous.source if _take_the_same_calls(previous.record, record) else Source(),
            is_valid=not section.has_failed,
        )
        self.stages.append(stage)
        self.running, self.has_lost_its_after, self.last_function = None, False, section.function

    def finish(self) -> None:
        if last := self.running:
            message = f"the dump ends before {last.name}: that pass changed nothing, or did not finish"
            self.add(last, self.record, Journal(diagnostics=[Diagnostic("remark", message, last.start)]))


def _pipeline_of(pass_name: str) -> str:
    """A log does not name its pipelines, but most passes are in only one."""
    pipelines = (CLUSTERING, RUNTIME_LOWERING, EXPORT)
    found = [name for name in pipelines if pass_name in (step.partition("{")[0] for step in PIPELINES[name])]
    return found[0] if len(found) == 1 and pass_name.startswith("tf-") else ""


class _Reader:
    """TensorFlow prints before every pass, and after those that changed something; other logs have only one kind."""

    def __init__(self, sections: Sequence[Section]) -> None:
        self.sections = sections
        self.has_afters = any(section.when == "after" for section in sections)
        self.programs: list[_Program] = []
        self.current: _Program | None = None
        self.problems: list[WorkbenchError] = []

    def read(self, section: Section) -> None:
        candidates = self.candidates_for(section)
        program = next((each for each in candidates if each.text == section.text), None)
        journal = Journal()
        if program:
            record = program.record
        else:
            try:
                module = read_module(section).snapshot()
            except WorkbenchError as problem:
                self.problems.append(problem)
                if self.current and self.current.running:
                    self.current.has_lost_its_after = True
                return
            if section.is_function:
                section = replace(section, function=next(iter(_functions(module)), None))
            program = self.owner_of(section, module, candidates) or self.start(section, module)
            record = program.reconciled(module, section.is_function, journal)
        self.advance(program, section, record, journal)
        self.current, program.text = program, section.text

    def candidates_for(self, section: Section) -> list[_Program]:
        """The programs that a section may belong to, likeliest first."""
        if section.when == "between":  # Each program has such a file once.
            return [program for program in self.programs if section.name not in program.labels]
        current = [self.current] if self.current else []
        return current if section.when == "after" else [*current, *self.programs[::-1]]

    def owner_of(self, section: Section, module: OpRecord, candidates: Sequence[_Program]) -> _Program | None:
        """The program that a section with a new text continues."""
        current, entry = self.current, _Entry.of(module)
        if current is None or section.is_function:
            return current
        follows_a_pass = section.when == "after" or (current.running and not self.has_afters)
        if follows_a_pass and (entry is None or entry.symbol in _functions(current.record)):
            return current
        return next((program for program in candidates if _take_the_same_calls(program.record, module)), None)

    def start(self, section: Section, module: OpRecord) -> _Program:
        record = self.first_functions(module) if section.is_function else module
        name, phase = section.name if section.when == "after" else "input", section.phase or _pipeline_of(section.name)
        first = Stage(name=name, record=record, phase=phase, source=Source(), is_valid=not section.has_failed)
        self.programs.append(_Program([first], section.text))
        return self.programs[-1]

    def first_functions(self, module: OpRecord) -> OpRecord:
        """A log that opens with lone functions: each as it is first seen, before any whole module is."""
        functions = _functions(module)
        for section in self.sections:
            if section.text and not section.is_function:
                break
            try:
                functions = {**functions, **_functions(read_module(section).snapshot()), **functions}
            except WorkbenchError:
                continue  # It is reported in its turn.
        return module.with_children(functions.values())

    def advance(self, program: _Program, section: Section, record: OpRecord, journal: Journal) -> None:
        running, is_changed = program.running, record is not program.record
        if section.when == "after":
            if running and running.name != section.name:
                program.add(running, program.record, Journal())
            if is_changed or running or len(program.stages) > 1 or program.stages[0].name != section.name:
                program.add(section, record, journal)
            return
        if running and (program.has_lost_its_after or not self.has_afters):
            program.add(running, record, journal)
        else:
            if running:
                program.add(running, program.record, Journal())
            if is_changed:  # By passes that were not dumped.
                name = section.name if section.when == "between" else f"before-{section.name}"
                program.add(replace(section, name=name, function=None), record, journal)
        if section.when == "before":
            program.running = section
        else:
            program.labels.add(section.name)
