"""A sound change of the algorithm is not blamed for a fault that it does not have."""

import pytest
from kit import edited_copy, plainrl

LOOK_AHEAD = '''def look_ahead(buffer, args, n):
    """Returns of up to n steps, each with the discount of the value that follows it."""
    rows = np.random.randint(buffer.added, size=args.batch_size)
    obs, action, reward, next_obs, terminated, truncated = (column[rows] for column in buffer.columns)
    discount = np.full_like(reward, args.gamma)
    for _ in range(n - 1):
        rows = rows + args.num_envs
        goes_on = (rows < buffer.added) & (terminated + truncated == 0)
        later = Transitions(*(column[rows[goes_on]] for column in buffer.columns))
        reward[goes_on] += discount[goes_on] * later.reward
        next_obs[goes_on], terminated[goes_on], truncated[goes_on] = later[3:]
        discount[goes_on] *= args.gamma
    return Transitions(*map(torch.from_numpy, (obs, action, reward, next_obs, terminated, truncated))), discount


def update(agent'''
N_STEP = {"def update(agent": LOOK_AHEAD,
          "batch: Transitions) -> dict": "batch: Transitions, discount) -> dict",
          "alpha, args.gamma)": "alpha, torch.from_numpy(discount))",
          "step(buffer.sample(args.batch_size, run.device))": "step(*look_ahead(buffer, args, 3))"}


def n_step_sac(changes):
    name = "sac_continuous"
    for i, (old, new) in enumerate((N_STEP | changes).items()):
        name = str(edited_copy(name, old, new, folder=str(i)))
    return name


@pytest.mark.slow
def test_n_step_sac_passes_and_its_own_function_is_left_unjudged():
    code, out, _ = plainrl("check", n_step_sac({}))
    assert code == 0 and "ok   entropy bonus" in out and "unchecked: look_ahead" in out, out


@pytest.mark.slow
def test_a_fault_in_n_step_sac_is_still_found():
    copy = n_step_sac({" - alpha * next_log_prob)": ")"})
    code, out, _ = plainrl("check", copy, "--only", "entropy-bonus")
    assert code == 1 and "missing from the critic's target" in out, out
