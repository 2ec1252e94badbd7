"""The unit of reward changes nothing that is learned, and `value` is in that unit."""

import numpy as np
import pytest
import torch
from exemptions import A3C
from groups import NORMALIZING, SHORTEST
from kit import among, checkpoint, quickly


@quickly(SHORTEST, NORMALIZING - A3C)  # the order in which A3C's workers update differs from run to run
def test_rewards_in_another_unit_give_the_same_networks_and_a_value_in_that_unit(script):
    def trained(unit):
        script.tiny_run(options={"reward_scale": unit}, run_dir=f"run{unit}")
        weights = [x.flatten() for name, x in checkpoint(f"run{unit}")["agent"].items() if "reward_scaler" not in name]
        return torch.cat(weights), script.solo(f"run{unit}").value(np.float32([0.5, -0.5, 0])) / unit

    weights, value = trained(1.0)
    for unit in (2.0**-10, 2.0**20) if script.name in SHORTEST else (2.0**20,):  # these round alike
        other_weights, other_value = trained(unit)
        torch.testing.assert_close(other_weights, weights, atol=1e-3, rtol=0)
        assert other_value == pytest.approx(value, rel=0.01)


@among(NORMALIZING)
def test_normalising_is_the_default(script):
    assert script.defaults["norm_obs"] and script.defaults["norm_reward"]
