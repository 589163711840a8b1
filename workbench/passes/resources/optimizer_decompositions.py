"""Optimizer steps as arithmetic. The ops come out in TensorFlow's order, repeated terms included."""

from workbench.passes.resources.expressions import Tensor, Variable, select, sqrt, square, update_rule


@update_rule("tf.ResourceApplyGradientDescent")
def decompose_gradient_descent(var: Variable, alpha: Tensor, delta: Tensor) -> None:
    var.assign(var.read() - delta * alpha)


@update_rule("tf.ResourceApplyMomentum")
def decompose_momentum(
    var: Variable, accum: Variable, lr: Tensor, grad: Tensor, momentum: Tensor, use_nesterov: bool
) -> None:
    velocity = accum.assign(accum.read() * momentum + grad)
    step = grad * lr + velocity * (momentum * lr) if use_nesterov else velocity * lr
    var.assign(var.read() - step)


@update_rule("tf.ResourceApplyKerasMomentum")
def decompose_keras_momentum(
    var: Variable, accum: Variable, lr: Tensor, grad: Tensor, momentum: Tensor, use_nesterov: bool
) -> None:
    decayed, descent = accum.read() * momentum, grad * lr
    velocity = accum.assign(decayed - descent)
    step = velocity * momentum - descent if use_nesterov else velocity
    var.assign(var.read() + step)


@update_rule("tf.ResourceApplyAdagrad", "tf.ResourceApplyAdagradV2", only_if="update_slots")
def decompose_adagrad(var: Variable, accum: Variable, lr: Tensor, grad: Tensor, epsilon: Tensor | None = None) -> None:
    squares = accum.read() + grad * grad
    step = lr * grad / (sqrt(squares) + epsilon if epsilon else sqrt(squares))
    var.assign(var.read() - step)
    accum.assign(squares)


@update_rule("tf.ResourceApplyProximalAdagrad")
def decompose_proximal_adagrad(
    var: Variable, accum: Variable, lr: Tensor, l1: Tensor, l2: Tensor, grad: Tensor
) -> None:
    one, zero = grad.scalar(1), grad.scalar(0)
    squares = accum.read() + square(grad)
    rate = lr * squares.apply("tf.Rsqrt")
    stepped = var.read() - grad * rate
    shrunk = stepped.apply("tf.Sign") * (abs(stepped) - rate * l1).apply("tf.Maximum", zero)
    var.assign(select(l1 > zero, shrunk, stepped) / one.apply("tf.Add", rate * l2))
    accum.assign(squares)


@update_rule("tf.ResourceApplyAdam")
def decompose_adam(
    var: Variable,
    m: Variable,
    v: Variable,
    beta1_power: Tensor,
    beta2_power: Tensor,
    lr: Tensor,
    beta1: Tensor,
    beta2: Tensor,
    epsilon: Tensor,
    grad: Tensor,
    use_nesterov: bool,
) -> None:
    one = grad.scalar(1)
    rate = lr * (sqrt(one - beta2_power) / (one - beta1_power))
    mean = beta1 * m.read() + (one - beta1) * grad
    variance = beta2 * v.read() + (one - beta2) * square(grad)
    direction = mean * beta1 + (one - beta1) * grad if use_nesterov else mean
    step = rate * direction / (sqrt(variance) + epsilon)
    var.assign(var.read() - step)
    m.assign(mean)
    v.assign(variance)


@update_rule("tf.ResourceApplyRMSProp")
def decompose_rms_prop(
    var: Variable, ms: Variable, mom: Variable, lr: Tensor, rho: Tensor, momentum: Tensor, epsilon: Tensor, grad: Tensor
) -> None:
    one = grad.scalar(1)
    mean_square = ms.assign(ms.read() * rho + square(grad) * (one - rho))
    step = mom.assign(momentum * mom.read() + lr * grad / sqrt(mean_square + epsilon))
    var.assign(var.read() - step)


@update_rule("tf.ResourceApplyCenteredRMSProp")
def decompose_centered_rms_prop(
    var: Variable,
    mg: Variable,
    ms: Variable,
    mom: Variable,
    lr: Tensor,
    rho: Tensor,
    momentum: Tensor,
    epsilon: Tensor,
    grad: Tensor,
) -> None:
    one = grad.scalar(1)
    mean_square = ms.assign(grad * grad * (one - rho) + ms.read() * rho)
    mean = mg.assign(grad * (one - rho) + mg.read() * rho)
    step = mom.assign(momentum * mom.read() + lr * grad / sqrt(mean_square - square(mean) + epsilon))
    var.assign(var.read() - step)


@update_rule("tf.ResourceApplyFtrl", "tf.ResourceApplyFtrlV2")
def decompose_ftrl(
    var: Variable,
    accum: Variable,
    linear: Variable,
    grad: Tensor,
    lr: Tensor,
    l1: Tensor,
    l2: Tensor,
    lr_power: Tensor,
    multiply_linear_by_lr: bool,
    l2_shrinkage: Tensor | None = None,
) -> None:
    shrinkage, two = l2_shrinkage or grad.scalar(0), grad.scalar(2)
    pull = grad + (shrinkage * var.read() if l2_shrinkage else var.read() * shrinkage) * two
    squares = accum.read() + square(grad)
    if multiply_linear_by_lr:
        change = pull * lr - (squares**-lr_power - accum.read() ** -lr_power) * var.read()
        linear.assign(linear.read() + change)
        quadratic = squares**-lr_power + l2 * two * lr
        low = -(l1 * lr)
        clipped = linear.read().apply("tf.ClipByValue", low, l1 * lr)
    else:
        change = pull - (squares**-lr_power - accum.read() ** -lr_power) / lr * var.read()
        linear.assign(linear.read() + change)
        quadratic = squares**-lr_power / lr + l2 * two
        low = -l1
        clipped = linear.read().apply("tf.ClipByValue", low, l1)
    var.assign((clipped - linear.read()) / quadratic)
    accum.assign(squares)
