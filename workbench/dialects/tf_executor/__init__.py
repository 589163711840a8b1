"""The `tf_executor` dialect: a dataflow graph of islands, ordered only by data and control edges."""

from workbench.dialects.tf_executor import specs as _specs  # noqa: F401  (registers the ops)
from workbench.dialects.tf_executor.ops import CONTROL, FETCH, TOKEN, YIELD, Graph, Island, is_control

__all__ = ["CONTROL", "FETCH", "TOKEN", "YIELD", "Graph", "Island", "is_control"]
