"""dqn_atari's buffer gives back the observations that were acted on, and holds each frame once."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from kit import checkpoint, only

pytestmark = only("dqn_atari")


@pytest.mark.parametrize(("frame", "axis"), [((6, 5), None), ((6, 5, 3), None), ((3, 6, 5), None), ((6, 5), 0),
                                             ((6, 5), -1), ((6, 5, 3), 0)])
@pytest.mark.parametrize("capacity", [50, 1000])
def test_what_is_drawn_is_what_was_added(script, frame, axis, capacity):
    def shown(frames):
        return frames[-1] if axis is None else np.stack(frames[-4:], axis)

    generator, steps = np.random.default_rng(0), []
    for _ in range(3):  # environments, each of ten episodes
        episodes = [list(generator.integers(256, size=(length + 1, *frame), dtype=np.uint8)) for length in
                    generator.permutation(np.arange(1, 11))]
        steps.append([[shown(frames[:1] * 3 + frames[:t + n]) for n in (1, 2)]
                      for frames in episodes for t in range(len(frames) - 1)])
    pairs = torch.from_numpy(np.array(steps)).transpose(0, 1)  # [55 steps, 3 envs, obs and next_obs, ...]
    buffer, none = script.FrameBuffer(capacity, spaces.Box(0, 255, pairs.shape[3:], np.uint8), 3), torch.zeros(3)
    for t, pair in enumerate(pairs):
        buffer.add(script.Transitions(pair[:, 0], 3 * t + torch.arange(3), none, pair[:, 1], none, none))
    batch = buffer.sample(2000, torch.device("cpu"))
    assert torch.equal(torch.stack([batch.obs, batch.next_obs], dim=1), pairs.flatten(0, 1)[batch.action])
    assert buffer.stored == 165 + 30 * (1 if axis is None else 4) and buffer.frames[0].size == np.prod(frame)
    assert {162, 163, 164} <= set(batch.action.tolist()) and (capacity < 165 or len(batch.action.unique()) == 165)


def test_a_million_frames_of_atari_fit_in_8_gb(script):
    buffer = script.FrameBuffer(1000, spaces.Box(0, 255, (4, 84, 84), np.uint8), 16)
    assert 7.056e9 < 1000 * sum(getattr(part, "nbytes", 0) for part in vars(buffer).values()) < 8e9


def test_a_real_game_stores_about_one_frame_for_each_step(script):
    script.tiny_run(env_id="ALE/Pong-v5", eval_episodes=0)
    assert checkpoint()["buffer"]["stored"] == 64 + 2 * 4
