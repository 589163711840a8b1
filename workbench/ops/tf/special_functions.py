"""Error, gamma, Bessel and other special functions."""

from collections.abc import Callable

import numpy as np

from workbench.interrupts import import_uninterrupted
from workbench.ops.arrays import Array, Constant
from workbench.ops.definition import kernel
from workbench.ops.interfaces import Elementwise
from workbench.ops.lazy_jax import jnp, lax, special
from workbench.ops.numerics import flushed
from workbench.ops.shape_rules import broadcasts, like_first


def _register(name: str, function: Callable[..., Array]) -> None:
    kernel(f"tf.{name}", shape=broadcasts, widens=True, traits=[Elementwise(is_partial=True)])(function)


_register("Erf", lambda x: lax.erf(x))
_register("Erfc", lambda x: lax.erfc(x))
_register("Erfinv", lambda x: lax.erf_inv(x))
_register("Ndtri", lambda x: special.ndtri(x))
_register("Lgamma", lambda x: lax.lgamma(x))
_register("Digamma", lambda x: jnp.where(x == 0, -np.inf, lax.digamma(x)))
_register("BesselI0", lambda x: special.i0(x))
_register("BesselI1", lambda x: special.i1(x))
_register("BesselI0e", lambda x: lax.bessel_i0e(x))
_register("BesselI1e", lambda x: lax.bessel_i1e(x))
_register("FresnelSin", lambda x: special.fresnel(x)[0])
_register("FresnelCos", lambda x: special.fresnel(x)[1])
_register("Igamma", lambda a, x: special.gammainc(a, x))
_register("Igammac", lambda a, x: special.gammaincc(a, x))
_register("IgammaGradA", lambda a, x: lax.igamma_grad_a(*jnp.broadcast_arrays(a, x)))
_register("RandomGammaGrad", lambda a, x: lax.random_gamma_grad(*jnp.broadcast_arrays(a, x)))
_register("Polygamma", lambda a, x: lax.polygamma(*jnp.broadcast_arrays(a, x)))
_register("Zeta", lambda x, q: lax.zeta(*jnp.broadcast_arrays(x, q)))
_register("Betainc", lambda a, b, x: special.betainc(a, b, x))

# XLA has none of these. SciPy comes with JAX.
_IN_SCIPY = {
    "BesselJ0": "j0",
    "BesselJ1": "j1",
    "BesselK0": "k0",
    "BesselK0e": "k0e",
    "BesselK1": "k1",
    "BesselK1e": "k1e",
    "BesselY0": "y0",
    "BesselY1": "y1",
    "Dawsn": "dawsn",
    "Spence": "spence",
}


def _register_on_host(name: str, function: str) -> None:
    @kernel(f"tf.{name}", shape=like_first, host_only=True, widens=True)
    def compute(x: Constant) -> Constant:
        return np.asarray(flushed(getattr(import_uninterrupted("scipy.special"), function)(flushed(x))))


for _op, _function in _IN_SCIPY.items():
    _register_on_host(_op, _function)
