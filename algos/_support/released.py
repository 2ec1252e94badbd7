"""For programs that import these"""

import math

from torch import Tensor


def gaussian_log_prob(z: Tensor, log_std: Tensor) -> Tensor:
    """log N(a; μ, σ) = Σ_i -z_i²/2 - log σ_i - log √(2π), where z = (a - μ) / σ. Sums over the last axis."""
    return (-0.5 * z.square() - log_std - 0.5 * math.log(2 * math.pi)).sum(dim=-1)
