"""The part of `workbench-resolve-shapes` that pads tensors whose sizes are known only at run time."""
