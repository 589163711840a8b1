"""How ops compute on tensors whose sizes are known only at run time, and which are padded to a bound.

A rule writes an op out as tf ops of static shapes. The files of rules are named like the families in `ops/tf/`.
"""
