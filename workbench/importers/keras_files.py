"""`.keras` files. Keras rebuilds the model, which is then loaded like any other."""

import json
import sys
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from workbench.importers.functions import load_function
from workbench.importers.graphs import guard_reference
from workbench.importers.tensorflow_package import import_tensorflow, reporting
from workbench.interrupts import import_uninterrupted
from workbench.ir import Module, WorkbenchError
from workbench.ir.provenance import Provenance, UntrustedError

_PLAIN_DATA = ("__keras_tensor__", "__tensor__", "__numpy__", "__tuple__", "__slice__", "__ellipsis__", "__bytes__")
_FUNCTION_FAMILIES = ("activations", "losses", "metrics")
_LOAD_OTHER_CODE = ("TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer")


def load_keras_file(path: Path, provenance: Provenance, examples: Sequence[Any], named: Mapping[str, Any]) -> Module:
    """Return the model's forward pass, which takes its inputs and then its weights."""
    import_tensorflow("loading a .keras file")
    with reporting(f"{path} is not a model that Keras can read"):
        keras = import_uninterrupted("keras")
        if (backend := keras.backend.backend()) != "tensorflow":
            raise WorkbenchError(f"loading {path} needs Keras's TensorFlow backend, and KERAS_BACKEND is {backend}")
        with zipfile.ZipFile(path) as archive:
            config = json.loads(archive.read("config.json"))
        if not provenance.trusted and (objection := next(_objections(keras, config | {"compile_config": None}), None)):
            raise UntrustedError(f"{path} {objection}")
        model = keras.saving.load_model(str(path.absolute()), compile=False, safe_mode=not provenance.trusted)
    module = load_function(model, examples, named)
    guard_reference(module, provenance, "")
    return module


def _objections(keras: Any, config: Any) -> Iterator[str]:
    """Yield why rebuilding `config` could run code, or read a file, that the file chooses.

    Keras's own safe mode refuses what is known to do harm. This allows only what is known not to.
    """
    if isinstance(config, dict):
        if isinstance(config.get("vocabulary"), str):
            yield f"reads its vocabulary from the file {config['vocabulary']!r}"
        if "class_name" in config and config["class_name"] not in _PLAIN_DATA and not _is_harmless(keras, config):
            kind = config["class_name"]
            name = {"__lambda__": "a Python lambda", "function": f"the function {config.get('config')!r}"}.get(kind)
            yield f"holds {name or f'the class {kind!r}'}, which is neither a plain part of Keras nor registered by you"
    for part in config.values() if isinstance(config, dict) else config if isinstance(config, list) else ():
        yield from _objections(keras, part)


def _is_harmless(keras: Any, config: Mapping[str, Any]) -> bool:
    is_function = config["class_name"] == "function"
    name, registered = config.get("config") if is_function else config["class_name"], config.get("registered_name")
    if not isinstance(name, str) or name in _LOAD_OTHER_CODE:
        return False
    if keras.saving.get_registered_object(name if is_function else registered) is not None:
        return True
    module = config.get("module") or "keras.layers"
    if registered not in (None, name, "function") or module.partition(".")[0] not in ("keras", "builtins"):
        return False
    if is_function:
        families = [family for family in _FUNCTION_FAMILIES if family in module or module == "builtins"]
        is_offered = any(hasattr(getattr(keras, family), name) for family in families)
        return is_offered and name not in ("get", "serialize", "deserialize") and not name.startswith("_")
    kinds = (
        *(keras.Operation, keras.Initializer, keras.Regularizer, keras.constraints.Constraint, keras.DTypePolicy),
        *(keras.Optimizer, keras.Loss, keras.Metric, keras.optimizers.schedules.LearningRateSchedule),
    )
    found = getattr(sys.modules.get(module), name, None)
    return isinstance(found, type) and issubclass(found, kinds) and found.__name__ not in _LOAD_OTHER_CODE
