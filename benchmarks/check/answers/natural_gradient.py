"""TRPO's and ACKTR's divergences, solvers and step sizes."""

from collections.abc import Callable
from math import log

import torch
from torch import Tensor, nn, tensor

from ..calls import Function, StandIn
from .policies import bare
from .registry import answer

KL_OF_SOFTMAXES = 0.25 * log(0.25 / 0.8) + 0.75 * log(0.75 / 0.2)  # from (1/4, 3/4) to (4/5, 1/5)


@answer("old_logits, logits")
def categorical_kl(f: Function) -> None:
    f([[0, log(3)]], [[log(4), 0]]).gives([KL_OF_SOFTMAXES]).slopes(logits=[[0.8 - 0.25, 0.2 - 0.75]])


@answer("old_mean, old_log_std, mean, log_std")
def gaussian_kl(f: Function) -> None:
    # From N(1, 2²) to N(4, 3²), and from N(0, 1) to N(-1, 0.5²).
    f([[1.0, 0]], [log(2), 0], [[4.0, -1]], [log(3), log(0.5)]).gives(
        [log(1.5) + 13 / 18 - 0.5 + log(0.5) + 4 - 0.5]).slopes(mean=[[3 / 9, -4]], log_std=[1 - 13 / 9, 1 - 8])


@answer("actor, obs")
def kl_from_present(f: Function) -> None:
    def after(parameter: Tensor, values: list[float]) -> Callable[[Callable[[], Tensor]], Tensor]:
        def measure(kl: Callable[[], Tensor]) -> Tensor:
            parameter.data.copy_(tensor(values))
            return kl()

        return measure

    logits, obs = nn.Parameter(tensor([0, log(3)])), torch.zeros(3, 2)
    categorical = type("Categorical", (StandIn,), {"__class__": f.sibling("CategoricalPolicy")})  # for isinstance
    softmax = categorical("logits [0, log 3]", logits=lambda obs: obs + logits)
    f(softmax, obs).has("KL once the logits are [log 4, 0]", after(logits, [log(4), 0]), KL_OF_SOFTMAXES).has(
        "its gradient", lambda kl: torch.autograd.grad(kl(), logits)[0], [0.55, -0.55])
    mean, log_std = nn.Parameter(torch.zeros(2)), nn.Parameter(torch.zeros(2))
    call = f(StandIn("N(0, I)", mean=lambda obs: obs + mean, log_std=log_std), obs)
    call.has("KL once μ = [3, 0]", after(mean, [3.0, 0]), 4.5)
    call.has("its gradient", lambda kl: torch.autograd.grad(kl(), [mean, log_std]), [[3, 0], [-9, 0]])
    call.has("KL once μ = [3, 0] and σ = [2, 1]", after(log_std, [log(2), 0]), log(2) + 10 / 8 - 0.5)
    call.has("its gradient by log σ", lambda kl: torch.autograd.grad(kl(), log_std)[0], [1 - 10 / 4, 0])


@answer("output, parameters, options")
def flat_grad(f: Function) -> None:
    a, b = nn.Parameter(tensor([[1.0, 2]])), nn.Parameter(tensor([3.0]))
    f(a.square().sum() * b.sum(), (a, b)).has("gradient of ‖a‖² b", lambda x: x, [6, 12, 5])


@answer("kl, parameters, damping")
def fisher_vector_product(f: Function) -> None:
    x = nn.Parameter(torch.zeros(2))
    f(x[0] ** 2 + x[0] * x[1] + 2 * x[1] ** 2, (x,), 0.1).has(
        "products with [1, 2] and [1, 0], where F = [[2, 1], [1, 4]]",
        lambda product: [product(tensor([1.0, 2])), product(tensor([1.0, 0]))], [[4.1, 9.2], [2.1, 1]])


@answer("product, b, iterations")
def conjugate_gradient(f: Function) -> None:
    matrix = tensor([[4.0, 1, 0], [1, 3, 1], [0, 1, 2]])
    product = StandIn(f"v ↦ {matrix.tolist()} v", lambda v: matrix @ v)
    f(product, [2.0, -2, 4], 3).gives([1, -2, 3])
    f(product, [0.02, -0.02, 0.04], 3).gives([0.01, -0.02, 0.03])  # a small gradient is no reason to stop
    f(product, [2.0, -2, 4], 1).gives([4 / 3, -4 / 3, 8 / 3])  # b bᵀb / bᵀMb, and M b = (6, 0, 6)
    f(product, [0.0, 0, 0], 3).gives([0, 0, 0])


@answer("parameters, step, surrogate, kl, max_kl, tries")
def line_search(f: Function) -> None:
    def takes(fraction: float, peak: float, max_kl: float) -> None:
        x = nn.Parameter(torch.ones(1))
        surrogate = StandIn(f"-(θ - {peak})²", lambda: -(x - peak) ** 2)
        f((x,), [2.0], surrogate, StandIn("(θ - 1)²", lambda: (x - 1) ** 2), max_kl, 10).gives(fraction).has(
            "θ", lambda _: x, [1 + 2 * fraction])

    takes(1, peak=5, max_kl=9)
    takes(0.64, peak=5, max_kl=2)
    takes(0.512, peak=1.6, max_kl=9)
    takes(0, peak=0, max_kl=9)


@answer("value, target, huber")
def critic_loss(f: Function) -> None:
    f([4, 0.5], [1.0, 1], False).gives((4.5 + 0.125) / 2).slopes(value=[1.5, -0.25])
    f([4, 0.5], [1.0, 1], True).gives((2.5 + 0.125) / 2).slopes(value=[0.5, -0.25])


@answer("layer_input, output_grad")
def kronecker_factors(f: Function) -> None:
    f([[1.0], [2], [6]], [[3.0, 0], [0, 3], [3, -3]]).gives([[[41 / 3, 3], [3, 1]], [[6, -3], [-3, 6]]])


@answer("factor")
def eigendecompose(f: Function) -> None:
    factor = [[2.0, 1, 0], [1, 2, 0], [0, 0, 0.5]]
    f(factor).has("eigenvalues", lambda x: x[0].sort().values, [0.5, 1, 3]).has(
        "Q diag(d) Qᵀ", lambda x: x[1] @ x[0].diag() @ x[1].T, factor)
    f([[-0.01]]).has("eigenvalues", lambda x: x[0], [0])  # rounding can make one negative


@answer("grad, d_x, q_x, d_s, q_s, damping")
def natural_gradient(f: Function) -> None:
    # The gradient is 7 s xᵀ for the eigenvectors s = (0.8, 0.6) and x = (-0.8, 0.6), whose eigenvalues are 2 and 1.5.
    direction = torch.outer(tensor([0.8, 0.6]), tensor([-0.8, 0.6]))
    f(7 * direction, [5, 1.5], [[0.6, -0.8], [0.8, 0.6]], [2.0, 9], [[0.8, -0.6], [0.6, 0.8]], 0.5).gives(2 * direction)


@answer("curvature, max_kl, max_step")
def trust_region_step_size(f: Function) -> None:
    f(tensor(4.0), 0.02, 0.25).gives(0.1)
    f(tensor(0.0), 0.02, 0.25).gives(0.25)


@answer("actor, obs, action, advantage, max_kl, args")
def improve_policy(f: Function) -> None:
    # Each action is taken as often as π = (1/2, 1/4, 1/4) says. The natural gradient of the logits is then the
    # advantage less its mean, with -log π as entropy's advantage, and a KL of δ allows √(2δ / its variance) of it.
    pi, action = tensor([0.5, 0.25, 0.25]), tensor([0, 0, 1, 2])
    for advantage, ent_coef in ((tensor([1.0, 2, -4]), 0.0), (tensor([1.0, 0, 0]), 2.0)):
        actor = bare(f.sibling("CategoricalPolicy"), logits=(layer := nn.Linear(1, 3)))
        layer.bias.data = pi.log()
        worth = advantage - ent_coef * pi.log()
        worth -= pi @ worth
        flags = f.flags(ent_coef=ent_coef, damping=1e-5, cg_iterations=2, line_search_tries=10)
        call = f(actor, torch.zeros(4, 1), action, advantage[action], 1e-4, flags)
        change = layer.bias.detach() - pi.log()
        change, expected = change - pi @ change, worth * (2e-4 / (pi @ worth.square())).sqrt()
        # The whole step lies on the limit, so the line search may shrink it once.
        expected *= 0.8 if change.norm() < 0.9 * expected.norm() else 1
        call.has("the change of the logits, less its mean,", lambda _, change=change: change,  # type: ignore[misc]
                 expected, 5e-4)


@answer("network, damping, factor_decay, eigen_every", update_factors="log_likelihood", natural_step="max_kl, max_step")
def KFAC(f: Function) -> None:
    # Inputs of ±x and slopes of s make the factors diag(x², 1) and s². The three batches enter their running means with
    # the shares 1, 1/2 and 0.4, and the second is not yet in the eigenvalues. Damping adds 0.5, to log σ's 2 as well.
    layer, log_std = nn.Linear(1, 1), nn.Parameter(torch.zeros(1))
    weights = [layer.weight, layer.bias, log_std]
    call = f(bare(f.sibling("GaussianPolicy"), mean=layer, log_std=log_std), 0.5, 0.6, 2)
    gradient = tensor([3.0, 5, -2])
    for x, s, fisher in ((1, 2, [4, 4]), (3, 4, [4, 4]), (1, 2, [3.4 * 7.6, 7.6])):
        call.method("update_factors", s * layer(tensor([[1.0], [-1]]) * x))
        for weight, slope in zip(weights, gradient, strict=True):
            weight.data.zero_()
            weight.grad = torch.full_like(weight, slope.item())
        call.method("natural_step", 0.01, 100.0)
        direction = gradient / (tensor([*fisher, 2]) + 0.5)
        call.has("the step of a weight, a bias and log σ, for the gradient [3, 5, -2],",
                 lambda _: nn.utils.parameters_to_vector(weights), -direction * (0.02 / (direction @ gradient)).sqrt())
