"""The named pipelines. The three with TensorFlow's names run its passes in its order."""

PIPELINES: dict[str, list[str]] = {}
