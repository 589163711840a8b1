"""The real passes of the installed TensorFlow, as passes that a pipeline of ours can hold."""

from workbench.importers.tensorflow_passes.passes import steps_named

__all__ = ["steps_named"]
