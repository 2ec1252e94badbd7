"""The contract: a resume restores all that learning depends on, whatever the checkpoint happens to list."""

from unittest import mock

import pytest
from groups import SHORTEST, VARIANTS
from held import at_each_turn, contents
from kit import only, quickly

pytestmark = pytest.mark.usefixtures("undrawn")

# Variables of `learn` that hold nothing learned, or that belong to an episode, which a resume restarts.
PASSING = {"_", "run", "args", "envs", "losses", "history", "noise", "last_memory", "upcoming", "step", "games",
           "episodes", "busy", "idle", "lock", "shared", "coming_rows", "fixed_places", "steps_left"}
# The same for attributes: the flags, a module's mode, what K-FAC notes in a forward pass, what a buffer or a
# scaler knows of the episodes under way, and a default that PyTorch gives an optimiser as it loads.
PASSING_ATTRIBUTES = {"args", "training", "inputs", "outputs", "running_return", "lengths", "latest", "differentiable"}


def learning_state(held):
    return {name: dict(contents(value, name, PASSING_ATTRIBUTES))
            for name, value in held.items() if name not in PASSING}


def lost_on_resume(script, folder="run"):
    """The paths of what differs between the last turn of its loop and the first one after a resume."""
    turns = []
    with at_each_turn(script, lambda held: held["steps"] == 64 and turns.append(learning_state(held))):
        # A buffer this small has wrapped, and has no blank row. The target network has fallen behind since step 48.
        flags = script.own_flags(buffer_size=48, target_network_frequency=48, eval_episodes=0)
        script.tiny_run(run_dir=folder, **flags)
        script.resume(folder)
    before, after = turns
    return {path for name in after for path, _ in after[name].items() ^ before[name].items()}


@quickly(VARIANTS | SHORTEST)
def test_learn_holds_after_a_resume_what_it_held_before_the_stop(script):
    assert not lost_on_resume(script)


@pytest.mark.slow
@only("airl", "alphazero", "rainbow", "sac_continuous")
def test_that_shows_the_loss_of_any_one_part(script):
    def dropping(dropped):
        return mock.patch.object(script.Run, "training", lambda run, **parts: names.update(parts) or training(
            run, **{name: part for name, part in parts.items() if name != dropped}))

    names, training = set(), script.Run.training
    with dropping(None):
        script.tiny_run(total_timesteps=32, **script.own_flags(eval_episodes=0))
    assert names
    for name in sorted(names):
        with dropping(name):
            if name == "demos":  # a resume reads them before anything else
                with pytest.raises(KeyError, match=name):
                    lost_on_resume(script, name)
            else:
                assert lost_on_resume(script, name), name
