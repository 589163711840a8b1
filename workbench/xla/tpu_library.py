"""Finding libtpu, and the environment in which it compiles without asking the network what machine this is."""

import importlib.util
import os

OFFLINE_ENVIRONMENT = {
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_LOG_DIR": "disabled",
}
"""For the compiler's own process only. In the user's, JAX sets the first of these where it finds no chip."""


def is_installed() -> bool:
    return importlib.util.find_spec("libtpu") is not None or "TPU_LIBRARY_PATH" in os.environ
