"""The rules of Snake, and what its agent sees and shows."""

import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from kit import checkpoint

UP, RIGHT, DOWN, LEFT = range(4)


@pytest.fixture(scope="module")
def snake(copies):
    return copies("ppo_snake")


@given(st.integers(0, 10**6), st.integers(4, 6))
def test_many_boards_follow_a_snake_kept_as_a_list(snake, seed, size):
    generator, middle = np.random.default_rng(seed), size // 2
    boards, start = snake.Boards(3, size, generator), [(middle, middle - i) for i in range(3)]
    bodies = [list(start) for _ in range(3)]
    for _ in range(60):
        apples = [tuple(np.argwhere(plane)[0]) for plane in boards.planes()[:, 0]]
        moves = (generator.random((3, 4)) * boards.masks()).argmax(axis=1)
        rewards, terminated, truncated = boards.step(moves)
        for i, body in enumerate(bodies):
            head = tuple(np.add(body[0], [(-1, 0), (0, 1), (1, 0), (0, -1)][moves[i]]))
            crashed = not 0 <= min(head) <= max(head) < size or head in body[:-1]
            assert head != body[1] and apples[i] not in body
            assert (rewards[i], terminated[i]) == (-1 if crashed else head == apples[i], crashed)
            body[:] = start if crashed or truncated[i] else [head, *(body if head == apples[i] else body[:-1])]
        boards.restart(np.flatnonzero(terminated | truncated))
        for (_, head, covered, tail), body in zip(boards.planes(), bodies, strict=True):
            squares = [set(map(tuple, np.argwhere(plane))) for plane in (head, covered, tail)]
            assert squares == [{body[0]}, set(body), {body[-1]}]


def test_circling_starves_as_a_time_limit(snake):
    boards = snake.Boards(1, 6, np.random.default_rng(0))
    boards.apple[:] = False
    outcomes = [boards.step(np.array([(UP, LEFT, DOWN, RIGHT)[t % 4]])) for t in range(72)]
    assert np.argwhere(np.array(outcomes)[..., 0]).tolist() == [[71, 2]]


def test_a_tour_of_every_square_wins(snake):
    tour = [[RIGHT, RIGHT, RIGHT, DOWN], [UP, DOWN, LEFT, LEFT], [UP, RIGHT, RIGHT, DOWN], [UP, LEFT, LEFT, LEFT]]
    env, rewards, ended = snake.Snake(4), [], False
    obs, _ = env.reset(seed=0)
    while not ended:
        ((row, column),) = np.argwhere(obs[1])
        obs, reward, ended, starved, info = env.step(tour[row][column])
        rewards.append(reward)
        assert not starved
    assert sum(rewards) == info["episode_metrics"]["apples"] == 13 and not obs[0].any()


@pytest.mark.parametrize("size", [4, 5, 9, 10])
def test_the_network_sees_every_square_of_the_view(snake, size):
    view = torch.rand(8, 4 * snake.view_side(size) ** 2, requires_grad=True)
    snake.Agent(snake.Args(board_size=size), None, None).torso(view).sum().backward()
    assert view.grad.any(dim=0).all()


def test_masked_moves_are_never_played(snake):
    snake.tiny_run()
    agent, (obs, info) = snake.load_agent("run"), snake.Snake(4).reset(seed=0)
    assert {agent.act(obs, False, info["action_mask"]) for _ in range(200)} == {UP, RIGHT, DOWN}
    with pytest.raises(ValueError, match="a legal move"):
        agent.act(obs, action_mask=[0, 0, 0, 0])


def test_the_picture_has_a_bar_for_each_move_and_a_window_takes_the_newest_checkpoint(snake):
    snake.tiny_run(run_dir="old")
    shutil.copytree("old", "run")
    agent = snake.load_agent("run")
    env = snake.env_maker(snake.Args(board_size=4, play="run", render=True), agent)("human")
    snake.resume(total_timesteps=128)
    obs, info = env.reset(seed=0)
    assert torch.equal(agent.actor[0].weight, checkpoint()["agent"]["actor.0.weight"])
    assert not torch.equal(agent.actor[0].weight, checkpoint("old")["agent"]["actor.0.weight"])
    lengths = (env.unwrapped.render()[113::48][:4] == (0, 114, 178)).all(axis=-1).sum(axis=1)
    assert lengths / 168 == pytest.approx(agent.judge(obs, info["action_mask"])[0][0].softmax(0).numpy(), abs=0.01)
    env.close()
