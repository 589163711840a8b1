"""`_parallel_execution_ids`, which remembers the replica or parallel region that an op came from.

`"r0:1,p2:0"` means replica 1 of replicate op 0, and in there region 0 of parallel_execute op 2.
"""

import re

from workbench.ir import Op

PARALLEL_IDS = "_parallel_execution_ids"

_ENTRY = re.compile(r"([pr][^:]*):([^:]+)")


def parallel_branches(op: Op) -> dict[str, str]:
    """The branch of each group that `op` is in, with replicas outermost."""
    if PARALLEL_IDS not in op:
        return {}
    branches = {}
    for entry in op.require(PARALLEL_IDS, str).split(","):
        if (match := _ENTRY.fullmatch(entry)) is None:
            raise op.error(f"has the malformed {PARALLEL_IDS} entry '{entry}'; one looks like 'r0:1' or 'p2:0'")
        branches[match[1]] = match[2]
    return dict(sorted(branches.items(), key=lambda item: not item[0].startswith("r")))


def branch_ids(outer: Op, group: str, branch: int) -> str:
    """The attribute for the ops in one branch of `outer`, which may itself be in a branch."""
    return ",".join(filter(None, [outer.get(PARALLEL_IDS), f"{group}:{branch}"]))
