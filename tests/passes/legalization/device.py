"""Legalizing a device program and running it."""

import numpy as np

from workbench import parse
from workbench.ir import type_of
from workbench.passes import run_pass
from workbench.passes.legalization.pipeline import device_passes, value_arguments
from workbench.protos import TPUCompileMetadataProto
from workbench.xla import choose_devices
from workbench.xla.executable import Executable


def legalized(text, *inputs, replicas=1, cores=1, specialize=True, journal=None):
    module = parse(text)
    constants = {index: inputs[index] for index in value_arguments(module)} if specialize and inputs else {}
    metadata = TPUCompileMetadataProto(num_replicas=replicas, num_cores_per_replica=cores)
    for pass_ in device_passes(metadata, [type_of(array) for array in inputs], constants):
        run_pass(pass_, module, journal)
    return module


def runner(text, *inputs, replicas=1, cores=1):
    """A function from the arguments of each device to its results."""
    module = legalized(text, *inputs, replicas=replicas, cores=cores)
    executable = Executable(module, choose_devices(replicas * cores, "cpu"), replicas, cores)
    return lambda *arguments: [[np.asarray(array).tolist() for array in row] for row in executable.run(arguments)]


def results(text, *inputs):
    return runner(text, *inputs)(inputs)[0]


def f32(values):
    return np.array(values, np.float32)


def i32(values):
    return np.array(values, np.int32)
