"""`ResourceApply*`, and `ResourceSparseApply*`, which applies the same rule to some rows."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from workbench.ops.arrays import Array, Library, require, require_indices
from workbench.ops.definition import kernel
from workbench.ops.handles import Variable
from workbench.ops.lazy_jax import lax
from workbench.ops.numerics import nan_as_lowest

Rule = Callable[..., None]


def _optimizer(name: str, *, has_sparse_form: bool = True) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        if has_sparse_form:
            kernel(f"tf.ResourceSparseApply{name}")(_on_rows(rule))
        kernel(f"tf.ResourceApply{name}")(_on_whole(rule))
        return rule

    return register


def _on_whole(rule: Rule) -> Rule:
    at = list(inspect.signature(rule).parameters).index("grad")

    @wraps(rule)
    def apply(*operands: Any, **attributes: Any) -> None:
        shapes = {operand.read().shape for operand in operands if isinstance(operand, Variable)}
        require(shapes == {operands[at].shape}, "the variables and the gradient must have one shape")
        rule(*operands, **attributes)

    return apply


def _on_rows(rule: Rule) -> Rule:
    """The sparse form of `rule`, whose `indices` follow `grad`. A row that occurs twice is updated twice."""
    parameters = list(inspect.signature(rule).parameters.values())
    names = [parameter.name for parameter in parameters]
    at, form = names.index("grad"), {"is_sparse": True} if "is_sparse" in names else {}

    def apply(*operands: Any, xp: Library, **attributes: Any) -> None:
        variables = [operand for operand in operands if isinstance(operand, Variable)]
        grad, indices = operands[at : at + 2]
        require(grad.shape == indices.shape + variables[0].read().shape[1:], "there must be one row for each index")

        def new_rows(values: list[Array], index: Array, gradient: Array) -> list[Array]:
            rows = [Variable(value[index]) for value in values]
            rule(*rows, *operands[len(rows) : at], gradient, *operands[at + 2 :], xp=xp, **attributes, **form)
            return [row.read() for row in rows]

        def step(values: list[Array], item: tuple[Array, Array]) -> tuple[list[Array], None]:
            rows = zip(values, new_rows(values, *item), strict=True)
            return [value.at[item[0]].set(row, mode="drop", wrap_negative_indices=False) for value, row in rows], None

        if xp is np:
            require_indices(indices, len(variables[0].read()))
            values = [variable.read().copy() for variable in variables]
            for batch in _batches_of_distinct(indices):
                for value, rows in zip(values, new_rows(values, indices[batch], grad[batch]), strict=True):
                    value[indices[batch]] = rows
        else:
            values, _ = lax.scan(step, [variable.read() for variable in variables], (indices, grad))
        for variable, value in zip(variables, values, strict=True):
            variable.update(value)

    parameters.insert(at + 1, parameters[at].replace(name="indices"))
    apply.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return apply


def _batches_of_distinct(indices: Array) -> list[Array]:
    """Positions in `indices`: first occurrences, then second ones, and so on."""
    order = np.argsort(indices, kind="stable")
    repeats = np.arange(len(order)) - np.searchsorted(indices[order], indices[order])
    return [order[repeats == count] for count in range(repeats.max(initial=-1) + 1)]


def _add(variable: Variable, amount: Array) -> Array:
    variable.update(variable.read() + amount)
    return variable.read()


def _set(variable: Variable, value: Array) -> Array:
    variable.update(value)
    return variable.read()


def _average(variable: Variable, sample: Array, decay: Array) -> Array:
    return _add(variable, (sample - variable.read()) * (1 - decay))


def _shrunk(x: Array, amount: Array, xp: Library) -> Array:
    return xp.sign(x) * xp.maximum(abs(x) - amount, 0)


@_optimizer("GradientDescent", has_sparse_form=False)
def gradient_descent(var: Variable, lr: Array, grad: Array, *, xp: Library) -> None:
    _add(var, -grad * lr)


@_optimizer("ProximalGradientDescent")
def proximal_descent(var: Variable, lr: Array, l1: Array, l2: Array, grad: Array, *, xp: Library) -> None:
    _set(var, _shrunk(var.read() - grad * lr, lr * xp.maximum(l1, 0), xp) / (1 + l2 * lr))


@_optimizer("Momentum")
def momentum(
    var: Variable, accum: Variable, lr: Array, grad: Array, decay: Array, *, use_nesterov: bool, xp: Library
) -> None:
    velocity = _set(accum, accum.read() * decay + grad)
    _add(var, -(grad * lr + velocity * decay * lr if use_nesterov else velocity * lr))


@_optimizer("KerasMomentum")
def keras_momentum(
    var: Variable, accum: Variable, lr: Array, grad: Array, decay: Array, *, use_nesterov: bool, xp: Library
) -> None:
    velocity = _set(accum, accum.read() * decay - grad * lr)
    _add(var, velocity * decay - grad * lr if use_nesterov else velocity)


@_optimizer("AdagradV2")
def adagrad_v2(
    var: Variable, accum: Variable, lr: Array, epsilon: Array, grad: Array, *, update_slots: bool, xp: Library
) -> None:
    squares = _add(accum, grad * grad) if update_slots else accum.read()
    _add(var, -grad * lr / (xp.sqrt(squares) + epsilon))


@_optimizer("Adagrad")
def adagrad(var: Variable, accum: Variable, lr: Array, grad: Array, *, update_slots: bool, xp: Library) -> None:
    adagrad_v2(var, accum, lr, 0, grad, update_slots=update_slots, xp=xp)


@_optimizer("ProximalAdagrad")
def proximal_adagrad(
    var: Variable, accum: Variable, lr: Array, l1: Array, l2: Array, grad: Array, *, xp: Library
) -> None:
    proximal_descent(var, lr / xp.sqrt(_add(accum, grad * grad)), l1, l2, grad, xp=xp)


@_optimizer("AdagradDA")
def adagrad_dual_averaging(
    var: Variable,
    sums: Variable,
    squares: Variable,
    grad: Array,
    lr: Array,
    l1: Array,
    l2: Array,
    step: Array,
    *,
    xp: Library,
) -> None:
    steps = step.astype(grad.dtype)
    total = _shrunk(_add(sums, grad), steps * xp.maximum(l1, 0), xp)
    _set(var, -lr * total / (l2 * steps * lr + xp.sqrt(_add(squares, grad * grad))))


@_optimizer("Adadelta")
def adadelta(
    var: Variable,
    accum: Variable,
    updates: Variable,
    lr: Array,
    rho: Array,
    epsilon: Array,
    grad: Array,
    *,
    xp: Library,
) -> None:
    update = xp.sqrt(updates.read() + epsilon) / xp.sqrt(_average(accum, grad * grad, rho) + epsilon) * grad
    _add(var, -update * lr)
    _average(updates, update * update, rho)


@_optimizer("FtrlV2")
def ftrl_v2(
    var: Variable,
    accum: Variable,
    linear: Variable,
    grad: Array,
    lr: Array,
    l1: Array,
    l2: Array,
    shrinkage: Array,
    lr_power: Array,
    *,
    multiply_linear_by_lr: bool,
    is_sparse: bool = False,
    xp: Library,
) -> None:
    old = accum.read() ** -lr_power
    new = _add(accum, grad * grad) ** -lr_power
    scale, divisor = (lr, 1) if multiply_linear_by_lr else (1, lr)
    total = _add(linear, (grad + 2 * shrinkage * var.read()) * scale - (new - old) / divisor * var.read())
    step = (xp.sign(total) * l1 * scale - total) / (new / divisor + 2 * l2 * scale)
    # Only the dense CPU kernel turns a NaN into 0.
    is_zero = ~(abs(total) > l1 * scale) if xp is np and not is_sparse else abs(total) <= l1 * scale
    _set(var, xp.where(is_zero, 0, step))


@_optimizer("Ftrl")
def ftrl(
    var: Variable,
    accum: Variable,
    linear: Variable,
    grad: Array,
    lr: Array,
    l1: Array,
    l2: Array,
    lr_power: Array,
    *,
    multiply_linear_by_lr: bool,
    is_sparse: bool = False,
    xp: Library,
) -> None:
    ftrl_v2(
        var,
        accum,
        linear,
        grad,
        lr,
        l1,
        l2,
        0,
        lr_power,
        multiply_linear_by_lr=multiply_linear_by_lr,
        is_sparse=is_sparse,
        xp=xp,
    )


@_optimizer("RMSProp")
def rms_prop(
    var: Variable,
    ms: Variable,
    mom: Variable,
    lr: Array,
    rho: Array,
    decay: Array,
    epsilon: Array,
    grad: Array,
    *,
    xp: Library,
) -> None:
    _add(var, -_set(mom, mom.read() * decay + grad * lr / xp.sqrt(_average(ms, grad * grad, rho) + epsilon)))


@_optimizer("CenteredRMSProp")
def centered_rms_prop(
    var: Variable,
    mg: Variable,
    ms: Variable,
    mom: Variable,
    lr: Array,
    rho: Array,
    decay: Array,
    epsilon: Array,
    grad: Array,
    *,
    xp: Library,
) -> None:
    variance = _average(ms, grad * grad, rho) - xp.square(_average(mg, grad, rho))
    _add(var, -_set(mom, mom.read() * decay + grad * lr / xp.sqrt(variance + epsilon)))


@_optimizer("Adam", has_sparse_form=False)
def adam(
    var: Variable,
    m: Variable,
    v: Variable,
    beta1_power: Array,
    beta2_power: Array,
    lr: Array,
    beta1: Array,
    beta2: Array,
    epsilon: Array,
    grad: Array,
    *,
    use_nesterov: bool,
    xp: Library,
) -> None:
    rate = lr * xp.sqrt(1 - beta2_power) / (1 - beta1_power)
    mean, squares = _average(m, grad, beta1), _average(v, grad * grad, beta2)
    direction = grad * (1 - beta1) + beta1 * mean if use_nesterov else mean
    _add(var, -direction * rate / (xp.sqrt(squares) + epsilon))


@_optimizer("AdamWithAmsgrad", has_sparse_form=False)
def amsgrad(
    var: Variable,
    m: Variable,
    v: Variable,
    highest: Variable,
    beta1_power: Array,
    beta2_power: Array,
    lr: Array,
    beta1: Array,
    beta2: Array,
    epsilon: Array,
    grad: Array,
    *,
    xp: Library,
) -> None:
    rate = lr * xp.sqrt(1 - beta2_power) / (1 - beta1_power)
    squares = _set(highest, xp.maximum(highest.read(), nan_as_lowest(_average(v, grad * grad, beta2), xp)))
    _add(var, -_average(m, grad, beta1) * rate / (xp.sqrt(squares) + epsilon))


@_optimizer("AdaMax", has_sparse_form=False)
def ada_max(
    var: Variable,
    m: Variable,
    v: Variable,
    beta1_power: Array,
    lr: Array,
    beta1: Array,
    beta2: Array,
    epsilon: Array,
    grad: Array,
    *,
    xp: Library,
) -> None:
    norm = _set(v, xp.maximum(beta2 * v.read(), nan_as_lowest(abs(grad), xp)))
    _add(var, -lr / (1 - beta1_power) * (_average(m, grad, beta1) / (norm + epsilon)))


@_optimizer("AddSign", has_sparse_form=False)
def add_sign(
    var: Variable, m: Variable, lr: Array, alpha: Array, sign_decay: Array, beta: Array, grad: Array, *, xp: Library
) -> None:
    _add(var, -lr * (alpha + sign_decay * xp.sign(grad) * xp.sign(_average(m, grad, beta))) * grad)


@_optimizer("PowerSign", has_sparse_form=False)
def power_sign(
    var: Variable, m: Variable, lr: Array, logbase: Array, sign_decay: Array, beta: Array, grad: Array, *, xp: Library
) -> None:
    _add(var, -lr * xp.exp(logbase * sign_decay * xp.sign(grad) * xp.sign(_average(m, grad, beta))) * grad)
