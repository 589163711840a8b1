"""JAX, imported at first use: that takes a second, and shape rules and most host kernels do without it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from workbench.interrupts import import_uninterrupted


class LazyModule:
    """A module that is imported when one of its attributes is first asked for."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):  # `inspect` and doctest probe every global.
            raise AttributeError(attribute)
        found = getattr(import_uninterrupted(self._name), attribute)
        setattr(self, attribute, found)
        return found


jax: Any = LazyModule("jax")
jnp: Any = LazyModule("jax.numpy")
lax: Any = LazyModule("jax.lax")
special: Any = LazyModule("jax.scipy.special")


@contextmanager
def kernel_settings(x64: bool = True) -> Iterator[None]:
    """The JAX settings that kernels are written for, whatever the user's own are."""
    with (
        jax.enable_x64(x64),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.default_matmul_precision(None),
    ):
        yield


@contextmanager
def on_host_device() -> Iterator[None]:
    from workbench.xla import devices

    host = devices.host_device()
    with kernel_settings(), jax.default_device(host), jax.debug_nans(False), jax.debug_infs(False):
        yield
