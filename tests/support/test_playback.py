"""Windows and videos."""

from pathlib import Path

import imageio.v3
import pytest
from kit import checkpoint, only


@only("ppo_discrete", "maddpg", "ppo_atari")
@pytest.mark.slow
def test_render_and_video(script):
    script.tiny_run(options={"log": "log.txt"})
    assert script.reopen("--play", "run", "--render").code == 0
    assert Path("log.txt").read_text().count("human") == 2 * 5
    for file in ("clips/a.gif", "b.mp4"):
        assert script.reopen("--play", "run", "--video", file).code == 0
        assert imageio.v3.imread(file, index=None).shape[:3] == (5, 32, 32)
    code, _, err = script.reopen("--play", "run", "--video", "a.txt")
    assert code == 2 and ".gif" in err


@only("ppo_discrete", "gail")
def test_the_best_agent_plays_as_it_was_evaluated(script):
    script.finished_run()
    assert f"Mean return {checkpoint('run/best.pt')['eval_return']:.2f}" in script.reopen("--play", "run/best.pt").out
