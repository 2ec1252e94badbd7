"""Tiny environments whose right answers can be derived by hand. The values are for γ = 0.9.

Each takes `actions`, "discrete" or "box", and raises on an action outside its space.
"""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

Outcome = tuple[int, float, bool, bool]  # next state, reward, terminated, truncated


class ActionOutsideSpace(Exception):
    pass


class Probe(gym.Env):
    """A few states, observed one-hot; with `pixels`, as the lit square of a 4 × 4 image; with `tabular`, by number.

    `tally` names a file to which `close` adds the number of steps taken.
    """

    states = 2

    def __init__(self, actions: str = "discrete", tally: str | None = None, pixels: bool = False,
                 tabular: bool = False) -> None:
        self.observation_space = spaces.Box(0, 255, (4, 4), np.uint8) if pixels else spaces.Box(0, 1, (self.states,))
        self.action_space = spaces.Discrete(2) if actions == "discrete" else spaces.Box(-1, 1, (1,))
        self.tally, self.pixels, self.tabular, self.steps_taken = tally, pixels, tabular, 0
        if tabular:
            self.observation_space = spaces.Discrete(self.states)

    def first_state(self) -> int:
        return 0

    def move(self, action: Any) -> Outcome:
        raise NotImplementedError

    def observe(self, state: int) -> Any:
        if self.pixels:
            return 255 * np.eye(16, dtype=np.uint8)[state].reshape(4, 4)
        return state if self.tabular else np.eye(self.states, dtype=np.float32)[state]

    def info(self) -> dict[str, Any]:
        return {}

    def coin(self) -> int:
        return int(self.np_random.random() < 0.5)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.first_state()
        return self.observe(self.state), self.info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if action not in self.action_space:
            raise ActionOutsideSpace(f"the environment received {action!r}, which is outside {self.action_space}")
        self.steps_taken += 1
        self.state, reward, terminated, truncated = self.move(action)
        return self.observe(self.state), reward, terminated, truncated, self.info()

    def close(self) -> None:
        if self.tally:
            with Path(self.tally).open("a") as file:
                print(self.steps_taken, file=file)


def side(action: Any) -> int:
    """An action as 0 or 1: a Discrete(2) action as it is, a Box action by its sign."""
    return int(np.ravel(action)[0] > 0)


class Chain(Probe):
    """Three states in a row pay 0, 0, 1 and terminate: V = (0.81, 0.9, 1). The last observation is the first again."""

    states = 3

    def move(self, action: Any) -> Outcome:
        return (self.state + 1) % 3, float(self.state == 2), self.state == 2, False


class Absorb(Probe):
    """A → B pays 0 and B → B pays 1. Episodes start in either, and only a time limit ends them: V = (9, 10)."""

    def __init__(self, truncation_probability: float = 1.0, **options: Any) -> None:
        super().__init__(**options)
        self.truncation_probability = truncation_probability

    def first_state(self) -> int:
        return self.coin()

    def move(self, action: Any) -> Outcome:
        return 1, float(self.state), False, bool(self.np_random.random() < self.truncation_probability)


class Fork(Probe):
    """S goes to G or Z at even odds; G pays 1 and ends, Z pays 0 and ends: V(G), V(Z) = (1, 0)."""

    states = 3

    def move(self, action: Any) -> Outcome:
        return (1 + self.coin(), 0.0, False, False) if self.state == 0 else (0, float(self.state == 1), True, False)


class Bandit(Probe):
    """One step in one of two contexts with opposite best actions, in an action space that is off centre."""

    ARMS = (-1, 1)
    POINTS = ((-0.5, 11.5), (2.0, 10.5))

    def __init__(self, actions: str = "discrete", **options: Any) -> None:
        super().__init__(actions, **options)
        low, high = np.array([[-1, 10], [3, 12]], np.float32)
        self.action_space = spaces.Discrete(3, start=-1) if actions == "discrete" else spaces.Box(low, high)

    def first_state(self) -> int:
        return self.coin()

    def move(self, action: Any) -> Outcome:
        if isinstance(self.action_space, spaces.Discrete):  # the best arm pays 1, the opposite one -1
            return 0, float(action * self.ARMS[self.state]), True, False
        return 0, -float(np.square(action - self.POINTS[self.state]).sum()), True, False


class NoisyContexts(Probe):
    """One step in one of 16 contexts. Naming its parity pays 1 and missing it -1, under noise of size 3."""

    states = 16

    def first_state(self) -> int:
        return int(self.np_random.integers(self.states))

    def move(self, action: Any) -> Outcome:
        return 0, self.np_random.normal(1 if side(action) == self.state % 2 else -1, 3), True, False


class Detour(Probe):
    """Side 0 pays 0.3 and ends. Side 1 pays nothing now, and 1 two steps later, which is worth 0.81."""

    states = 3

    def move(self, action: Any) -> Outcome:
        if self.state == 0 and not side(action):
            return 0, 0.3, True, False
        return (self.state + 1) % 3, float(self.state == 2), self.state == 2, False


class Arms(Probe):
    """One state and one step: side 1 pays 1."""

    states = 1

    def move(self, action: Any) -> Outcome:
        return 0, float(side(action)), True, False


class Witness(Arms):
    """Adds each action to the file `record`."""

    def __init__(self, record: str, **options: Any) -> None:
        super().__init__(**options)
        self.record = Path(record)

    def move(self, action: Any) -> Outcome:
        with self.record.open("a") as file:
            print(np.ravel(action)[0], file=file)
        return super().move(action)


class Endings(Probe):
    """Each step's reward tells how it ended."""

    states = 4
    GOES_ON, TERMINATES, IS_TRUNCATED = 0.25, 0.5, 0.75

    def move(self, action: Any) -> Outcome:
        reward = float(self.np_random.choice([self.GOES_ON, self.GOES_ON, self.TERMINATES, self.IS_TRUNCATED]))
        return 1 + self.coin(), reward, reward == self.TERMINATES, reward == self.IS_TRUNCATED


class Zigzag(Probe):
    """Two steps, whose best actions are opposite and pay 1: V = (1.9, 1). The other step's best action pays 0."""

    def move(self, action: Any) -> Outcome:
        place = action - 0.5 if isinstance(self.action_space, spaces.Discrete) else action[0]
        return 1, 1 - float(place + 0.5 - self.state) ** 2, self.state == 1, False


class Lottery(Arms):
    """One step and a time limit. Its noise is NumPy's own, so it has no state that a resume could lose."""

    def move(self, action: Any) -> Outcome:
        return 0, side(action) + np.random.normal(), False, True


class Wander(Probe):
    """Has no right answer, and some of everything: eight states, uneven rewards, terminations and time limits."""

    states = 8

    def __init__(self, actions: str = "discrete", **options: Any) -> None:
        super().__init__(actions, **options)
        self.action_space = spaces.Discrete(3, start=-1) if actions == "discrete" else spaces.Box(-1, 3, (2,))

    def first_state(self) -> int:
        return int(self.np_random.integers(self.states))

    def move(self, action: Any) -> Outcome:
        ending = self.np_random.random()
        return self.first_state(), self.np_random.normal(np.sum(action) * (self.state - 3)), ending < 0.1, ending > 0.8


class Idle(Probe):
    """Pays nothing for ever, for any of 8 actions or any point in 3 dimensions: all value is entropy.

    Every step meets a time limit, so an n-step target has the same answer, whether or not it pays for inner entropy.
    """

    states = 1

    def __init__(self, actions: str = "box", bound: float = 1.0) -> None:
        super().__init__(actions)
        self.action_space = spaces.Discrete(8) if actions == "discrete" else spaces.Box(-bound, bound, (3,))

    def move(self, action: Any) -> Outcome:
        return 0, 0.0, False, True


class Peak(Probe):
    """Two steps in Box(-10, 10); the second pays -a². The first one's value shows the noise on target actions."""

    def __init__(self, actions: str = "box") -> None:
        super().__init__(actions)
        self.action_space = spaces.Box(-10, 10, (1,))

    def move(self, action: Any) -> Outcome:
        return (1, 0.0, False, False) if self.state == 0 else (0, -float(action[0] ** 2), True, False)


class FarSign(Probe):
    """The observation is centre ± spread, and naming its side pays the prize.

    With `ramp`, the pay rises evenly from one bound of a Box to the other, as an actor that climbs Q needs a slope.
    """

    def __init__(self, actions: str = "discrete", centre: float = 1000, spread: float = 1, prize: float = 1,
                 ramp: bool = False) -> None:
        super().__init__(actions)
        self.ramp = ramp and actions == "box"
        self.sides, self.prize = np.array([[centre - spread], [centre + spread]], np.float32), prize
        self.observation_space = spaces.Box(*self.sides)

    def observe(self, state: int) -> Any:
        return self.sides[state].copy()

    def first_state(self) -> int:
        return self.coin()

    def move(self, action: Any) -> Outcome:
        share = (1 + action[0] * (2 * self.state - 1)) / 2 if self.ramp else side(action) == self.state
        return 0, self.prize * float(share), True, False


class Masked(Probe):
    """Three of 2,000 actions are legal, other ones at each step."""

    states, max_episode_steps = 1, 5

    def __init__(self, actions: str = "discrete", legal: int = 3) -> None:
        super().__init__(actions)
        self.action_space, self.legal, self.mask = spaces.Discrete(2000), legal, np.zeros(2000, np.int8)

    def info(self) -> dict[str, Any]:
        self.mask[:] = 0
        self.mask[self.np_random.choice(2000, self.legal, replace=False)] = 1
        return {"action_mask": self.mask}

    def move(self, action: Any) -> Outcome:
        if not self.mask[action]:
            raise ActionOutsideSpace(f"the environment received {action}, which its action mask forbids")
        return 0, 0.0, False, False


class Cue(Probe):
    """Shows a cue (state 0 or 1), then states 2, 3 and 4; at 4, naming the cue pays 1.

    With `previous`, it asks at once for the previous episode's cue, which a cleared memory can only guess: 0.5.
    """

    states = 5

    def __init__(self, actions: str = "discrete", previous: bool = False, **options: Any) -> None:
        super().__init__(actions, **options)
        self.previous, self.cues = previous, [0]

    def first_state(self) -> int:
        self.cues = [self.cues[-1], self.coin()]
        return self.cues[-1]

    def move(self, action: Any) -> Outcome:
        if self.state < 4 and not self.previous:
            return max(self.state, 1) + 1, 0.0, False, False
        return 2, float(side(action) == self.cues[0 if self.previous else 1]), True, False


class StayOrQuit(Probe):
    """One state and no reward. Side 1 ends the episode."""

    states, max_episode_steps = 1, 50

    def move(self, action: Any) -> Outcome:
        return 0, 0.0, bool(side(action)), False


class Unreachable(Probe):
    """Each step achieves -1 or 1, by the action's sign. The desired goal is always 0, so no real step is a success."""

    max_episode_steps = 6

    def __init__(self, actions: str = "box") -> None:
        super().__init__(actions)
        goal = spaces.Box(-1, 1, (1,))
        self.observation_space = spaces.Dict(achieved_goal=goal, desired_goal=goal)

    def observe(self, state: int, goal: int = 0) -> Any:
        return {"achieved_goal": np.array([2 * state - 1], np.float32), "desired_goal": np.array([goal], np.float32)}

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> Any:
        return -1.0 * (achieved_goal != desired_goal).any(axis=-1)

    def move(self, action: Any) -> Outcome:
        return side(action), -1.0, False, False


class Television(Probe):
    """Nothing pays. One action shows a blank screen and the other noise, which is always new."""

    states, max_episode_steps = 16, 10

    def observe(self, state: int) -> Any:
        return state * self.np_random.random(self.states, np.float32)

    def move(self, action: Any) -> Outcome:
        return side(action), 0.0, False, False


class Slope(Probe):
    """One step, which pays 2 + a."""

    states = 1

    def move(self, action: Any) -> Outcome:
        return 0, 2 + float(action[0]), True, False


class Drift(Probe):
    """The observation x moves by half the action, under noise of size 0.1. The reward is the action."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,))

    def observe(self, state: Any) -> Any:
        return np.array([state], np.float32)

    def first_state(self) -> Any:
        return self.np_random.uniform(0.4, 0.6)

    def move(self, action: Any) -> Any:
        return self.np_random.normal(self.state + action[0] / 2, 0.1), float(action[0]), False, True


class Senses(Probe):
    """One step. It pays 1 for the choice that a vector shows, 1 for the side that an image shows, and a prize."""

    def __init__(self, actions: str = "discrete", **options: Any) -> None:
        super().__init__(actions, **options)
        self.observation_space = spaces.Dict(image=spaces.Box(0, 255, (36, 36, 1), np.uint8), prize=spaces.Discrete(2),
                                             vector=spaces.Discrete(2))
        self.action_space = spaces.Tuple([spaces.Discrete(2), spaces.Box(-1, 1, (1,))])

    def first_state(self) -> int:
        return int(self.np_random.integers(8))

    def observe(self, state: int) -> Any:
        image = np.zeros((36, 36, 1), np.uint8)
        image[18 * (state // 2 % 2):][:18] = 255
        return {"image": image, "prize": state // 4, "vector": state % 2}

    def move(self, action: Any) -> Outcome:
        reward = int(action[0] == self.state % 2) + int(side(action[1]) == self.state // 2 % 2) + self.state // 4
        return 0, reward, True, False
