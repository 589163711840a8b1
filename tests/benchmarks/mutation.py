"""How often `check` finds a planted fault, blames the right pass and op, and raises a false alarm.

A mutant counts if it changes some result by more than `CRITERION` times that result's rounding error, in the 2-norm.
The rounding error owes nothing to `check`. It is the largest of:

- the distances from the sound input stage's result to TensorFlow's, and to the compiled program's;
- the result's size, times the epsilon of its own type;
- its size, or for a variable its update, times the epsilon of the type that the model computes in.

The status is 1 if a target is missed.
"""

import argparse
import sys
import time
from collections import Counter
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

import workbench as wb
from tests.benchmarks.faults import MARK, plant
from tests.benchmarks.models import MODELS
from workbench.dialects.tf.execution import COMPILE
from workbench.ir import restore, verify
from workbench.passes import Step
from workbench.runtime import Runner, device_programs
from workbench.runtime.result import by_name
from workbench.stages.editing import Edit

CRITERION = 10
TARGET = 0.99
SOUND_SEEDS = 3
PLACES = ("host",) * 7 + ("StableHLO",) + ("host",) * 7 + ("device",) * 2
"""Where each of a model's mutants goes: the host module's passes, a device program's, or past legalization."""


def values_of(result):
    return {name: np.asarray(value) for name, value in by_name(result.outputs, result.variables).items()}


def distance(a, b):
    with np.errstate(all="ignore"):
        apart = np.linalg.norm(np.ravel(np.asarray(a, float) - np.asarray(b, float))) if a.shape == b.shape else np.inf
    return apart if np.isfinite(apart) else np.inf


class Criterion:
    def __init__(self, trace, model):
        sample = trace.first.source.sample
        self.sound = values_of(trace.first.runner().run(sample.inputs))
        others = [values_of(trace.last.runner().run(sample.inputs))]
        if not model.has_stateful_chance:
            others.append(by_name(*sample.reference(sample.inputs)))
        compute = ml_dtypes.finfo(getattr(ml_dtypes, name := model.policy.removeprefix("mixed_"), name)).eps
        initial = {f"variable {index}": value for index, value in enumerate(sample.inputs)}
        self.rounding = {}
        for name, value in self.sound.items():
            errors = [distance(value, other[name]) for other in others]
            if value.dtype.kind not in "iub":
                errors.append(float(ml_dtypes.finfo(value.dtype).eps) * distance(value, np.zeros_like(value)))
                errors.append(float(compute) * distance(value, initial.get(name, np.zeros_like(value))))
            self.rounding[name] = max(errors)

    def counts(self, values):
        return any(distance(self.sound[name], values[name]) > CRITERION * self.rounding[name] for name in self.sound)


@dataclass
class Mutant:
    trace: wb.Trace
    stage: object
    kind: str
    description: str
    has_guilty_op: bool


def in_host_module(trace, random, criterion):
    """Return a mutant, or why there is none. Half are edited as text, which gives all ops new ids."""
    stages = [stage for stage in trace.stages if not stage.is_idle]
    stage = stages[random.integers(len(stages))]
    module = stage.module
    if any(module.walk(COMPILE)) and random.random() < 0.8:
        program = device_programs(module)[0]
        planted = plant(embedded := restore(stage.embedded(program)), random)
        verify(embedded)
        program.op["mlir_module"] = embedded.text(locations=True)
    else:
        planted = plant(module, random)
    if planted is None:
        return None
    verify(module)
    programs = {program.op.id: program.module for program in device_programs(module)}
    if not criterion.counts(values_of(Runner(module, programs=programs).run(trace.first.source.sample.inputs))):
        return "within rounding"
    broken = trace.edit(stage, module.text(locations=True) if random.random() < 0.5 else module)
    return Mutant(broken, broken[trace.index(stage) + 1], *planted)


def in_device_program(trace, random, criterion, is_lowered):
    program, *others = trace.programs
    stages = [stage for stage in program.own_stages[1:] if stage.pass_]
    lowered = [any(op.name.startswith("stablehlo") for op in stage.record.walk()) for stage in stages]
    position = random.choice([index for index, own in enumerate(lowered) if own == is_lowered]) + 1
    if (planted := plant(module := stages[position - 1].module, random)) is None:
        return None
    verify(module)
    steps = list(program.lowering("cpu"))
    steps.insert(position, Step(Edit(module.snapshot()), program.name))
    broken, own = trace.with_pipeline(trace.steps), replace(program, lowering=lambda platform: steps)
    own.lower("cpu")
    broken.programs, stage = [own, *others], own.own_stages[position + 1]
    return Mutant(broken, stage, *planted) if criterion.counts(values_of(stage.run())) else "within rounding"


def mutants_of(trace, criterion, random, places, tally):
    for place in places:
        mutant = None
        while not isinstance(mutant, Mutant):
            try:
                if place == "host":
                    mutant = in_host_module(trace, random, criterion)
                else:
                    mutant = in_device_program(trace, random, criterion, place == "StableHLO")
            except wb.WorkbenchError:
                mutant = "invalid"
            tally.update([mutant] if isinstance(mutant, str) else [])
        yield mutant


def sound_traces(model, seed):
    """Yield the model with the weights and the batch of each seed. A training step has been taken before."""
    built = model.build(seed)
    function = model.function(built)
    for own in range(seed, seed + SOUND_SEEDS):
        built.set_weights(model.build(own).get_weights())
        if model.optimizer:
            function(model.batch(own + 1000))
        yield wb.trace(wb.load(function, model.batch(own)))


def measure(name, seed, places, tally, kinds):
    model = MODELS[name]
    for trace in sound_traces(model, seed):
        report = trace.check()
        tally.update({"sound": 1, "false alarms": not report.ok})
        if not report.ok:
            print(f"a false alarm in {name}:\n{report}", flush=True)
    random = np.random.default_rng([seed, list(MODELS).index(name)])
    for mutant in mutants_of(trace, Criterion(trace, model), random, places, tally):
        try:
            report = mutant.trace.check()
            found = report.first_divergence
        except wb.WorkbenchError as error:  # It saw nothing wrong before a later pass failed.
            report, found = error, None
        is_right = found is not None and found.stage is mutant.stage
        is_right = is_right and (not mutant.has_guilty_op or (found.op is not None and MARK in found.op.attributes))
        tally.update({"mutants": 1, "detected": found is not None, "blamed": is_right})
        kinds[mutant.kind] += 1
        if not is_right:
            where = f"{mutant.kind} of {mutant.description}, after {mutant.stage.previous.name} in {name}"
            print(f"{'wrong blame for' if found else 'missed'} {where}:\n{report}", flush=True)


def main(arguments):
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.mutation", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS), metavar="NAME")
    parser.add_argument("--mutants", type=int, default=len(PLACES), help="for each model")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    tally, kinds, started = Counter(), Counter(), time.process_time()
    for name in options.models:
        measure(name, options.seed, np.resize(PLACES, options.mutants), tally, kinds)
    mutants = tally["mutants"]
    print(f"\n| `check` on {len(options.models)} models | Count | Target |\n|---|---|---|")
    print(f"| Faults detected | {tally['detected']} of {mutants} | {TARGET:.0%} |")
    print(f"| Blamed on the right pass and op | {tally['blamed']} of {mutants} | {TARGET:.0%} |")
    print(f"| False alarms | {tally['false alarms']} of {tally['sound']} | none |")
    print(f"\nExcluded: {tally['within rounding']} within rounding, {tally['invalid']} that do not verify or run.")
    print(f"Kinds: {', '.join(f'{count} {kind}' for kind, count in kinds.most_common())}.")
    print(f"It took {time.process_time() - started:.0f} s of CPU.")
    return int(tally["blamed"] < TARGET * mutants or tally["false alarms"] > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
