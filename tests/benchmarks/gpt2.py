"""Pretrained GPT-2 from loading to the verdict of `check`, in a new process. It needs transformers 4 and tf_keras."""

import sys

import numpy as np

import workbench as wb
from tests.benchmarks.measuring import Row
from tests.benchmarks.resident import Meter, in_new_process, report

HUB_NAME = "openai-community/gpt2"
MOST_TIMES_ITS_WEIGHTS = 3
_PROMPT = "A compiler turns a program that people can read into one that a machine can run, and it must not change the"


def gpt2(model=HUB_NAME):
    ours, peer = (in_new_process(__name__, who, model) for who in ("workbench", "tensorflow"))
    work, weights = "GPT-2 from loading to verdict", ours["weights"]
    yield Row(f"{work}: peak memory, beside its weights", ours["peak"], weights, "MB", MOST_TIMES_ITS_WEIGHTS)
    yield Row("The same, beyond the loaded Keras model", ours["beyond"], weights, "MB", MOST_TIMES_ITS_WEIGHTS)
    yield Row("Its peak memory, beside TensorFlow's with `jit_compile`", ours["peak"], peer["peak"], "MB", None)
    yield Row("Its time, beside that first call", ours["seconds"], peer["seconds"], "s", None)


def pretrained(name, **changes):
    """Return the Keras model. `from_pretrained` of transformers 4.57 fails on a PyTorch checkpoint in safetensors."""
    from safetensors import safe_open
    from transformers import GPT2Config, TFGPT2LMHeadModel
    from transformers.utils import cached_file

    model, path = TFGPT2LMHeadModel(GPT2Config.from_pretrained(name, **changes)), cached_file(name, "model.safetensors")
    model.build_in_name_scope()
    for variable in model.weights:
        *layers, kind = variable.name.partition("transformer/")[2].removesuffix(":0").replace("_._", ".").split("/")
        with safe_open(path, "numpy") as file:  # What has been read stays resident while the file is open.
            stored = file.get_tensor(".".join([*layers, "bias" if kind in ("bias", "beta") else "weight"]))
        variable.assign(stored.reshape(variable.shape))
    return model


def _measure(who, name):
    import jax  # noqa: F401 (imports are not counted)
    import tensorflow as tf
    from transformers import GPT2TokenizerFast, TFGPT2LMHeadModel  # noqa: F401

    tokens = np.int32([GPT2TokenizerFast.from_pretrained(name)(_PROMPT)["input_ids"]])
    whole = Meter()
    model = pretrained(name)
    loading = whole.peak()

    def logits(tokens):
        return model(tokens, use_cache=False).logits

    meter, held = Meter(), whole.held()
    if who == "tensorflow":
        output = tf.function(logits, jit_compile=True)(tokens)
    else:
        trace = wb.trace(wb.load(logits, tokens))
        [output] = trace.run().outputs
        verdict = trace.check()
        assert verdict.ok, verdict
        assert verdict.baseline == "TensorFlow", verdict
    figures = {"seconds": meter.seconds(), "beyond": meter.peak(), "peak": max(loading, held + meter.peak())}
    np.testing.assert_array_equal(np.argmax(output, -1), np.argmax(logits(tokens), -1))
    report(figures | {"weights": 4 * model.num_parameters() / 1e6})


if __name__ == "__main__":
    _measure(*sys.argv[1:])
