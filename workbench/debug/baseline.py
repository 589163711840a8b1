"""Comparing the input stage with the program's source, such as the function as TensorFlow runs it."""

from dataclasses import replace

from workbench.debug.comparing import Mismatch, Tolerance, epsilon_of
from workbench.debug.effects import happens_only_once, has_unrepeatable_input
from workbench.debug.noise import MOST_SAMPLES, Noise
from workbench.debug.randomness import random_results
from workbench.debug.report import Divergence, Report
from workbench.debug.trials import Outcome, Trials, Values, beyond, comparable, why_incomparable
from workbench.ir import Module, WorkbenchError
from workbench.ir.provenance import UntrustedError
from workbench.runtime.result import by_name
from workbench.stages import Stage
from workbench.stages.stage import untouched
from workbench.time_limits import TimeLimitError, time_limit
from workbench.wording import listed

PATIENCE_SECONDS, PATIENCE_FACTOR = 30.0, 20
"""TensorFlow gets so many seconds, and so many times as long as the input stage took here."""


def compare_with_source(
    first: Stage, module: Module, trials: Trials, noise: Noise, tolerance: Tolerance, report: Report
) -> None:
    """Add to `report` whether the input stage gives the values of its source, or why that is not known."""
    ours, notes = trials.expected, report.notes
    if not (first.source.sample and (reference := first.source.sample.reference)):
        return
    oracle = first.source.sample.oracle
    if effect := next(filter(happens_only_once, module.walk()), None):
        notes.append(f"nothing was compared with {oracle}, which cannot repeat what {effect.name} does")
        return
    if has_unrepeatable_input(trials.inputs):
        notes.append(f"nothing was compared with {oracle}, to which a captured dataset may give other elements")
        return
    random = random_results(module, module.entry(first.source.entry)) if trials.is_random else set()
    try:
        with time_limit(PATIENCE_SECONDS + PATIENCE_FACTOR * trials.seconds):
            theirs = Outcome(comparable(by_name(*reference(untouched(trials.inputs)))))
    except UntrustedError:
        raise
    except TimeLimitError as error:
        notes.append(f"nothing was compared with {oracle}, which {error.message}")
        return
    except WorkbenchError as error:
        theirs = Outcome(error=error)
    if random:
        notes.append(f"{oracle} draws other samples, so it was not asked about {listed(sorted(random))}")
    if not (random and random >= theirs.values.keys()):
        report.baseline = oracle
    own = {name: value for name, value in ours.values.items() if not name.startswith(("operand", "the number"))}
    problem = why_incomparable(theirs, replace(ours, values=own), oracle)
    fixed = {name: value for name, value in theirs.values.items() if name not in random}
    mismatches = [] if problem or ours.error else _mismatches(first, fixed, trials, noise, tolerance, report)
    if problem or mismatches:
        report.divergences.append(Divergence(first, mismatches, problem))
        report.agreeing.clear()


def _mismatches(
    first: Stage, theirs: Values, trials: Trials, noise: Noise, tolerance: Tolerance, report: Report
) -> list[Mismatch]:
    ours = trials.expected.values
    if tolerance.is_given:
        return beyond(tolerance, theirs, {name: ours[name] for name in theirs})
    is_narrow = _has_narrow_floats(first)
    found = noise.mismatches(theirs, 2 if is_narrow else MOST_SAMPLES)
    if found and is_narrow:
        names = [one.what for one in found]
        found = Noise(trials, narrow_sums=True).mismatches({name: theirs[name] for name in names})
        oracle = report.baseline
        report.notes.append(f"{oracle} sums in 16 bits, so it was allowed more noise in {listed(names)}")
    return [replace(one, expected=one.actual, actual=one.expected) for one in found]


def _has_narrow_floats(stage: Stage) -> bool:
    types = {result.type for op in stage.record.walk() for result in op.results}
    return any(type_.dtype is not None and epsilon_of(type_.dtype) > 1e-6 for type_ in types)
