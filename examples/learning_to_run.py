"""Learning to Run: a skeleton with 18 muscles, in OpenSim. It needs the opensim extra, and the model's file.

    python algos/flashsac.py --env-id examples/learning_to_run.py:LearningToRun \
        --env-kwargs '{"model": "gait9dof18musc.osim", "step_seconds": 0.1}' --gamma 0.97 --updates-per-step 2

Kidziński et al. 2018, Learning to Run Challenge, https://arxiv.org/abs/1804.00198. This is its flat course, with no
obstacles and no penalty on the ligaments. Here a dive counts as a fall too, or it would earn 1.3 m without a step.
"""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import opensim
from gymnasium import spaces

EPISODE_SECONDS = 10
FALLEN_BELOW = 0.65  # the pelvis's height, in metres
DIVING_PAST = 0.2  # how far the pelvis may be ahead of both feet, in metres
CHECK_SECONDS = 0.01  # how often a fall is looked for, however long a step is
TOES = ("toes_l", "toes_r")
LANDMARKS = ("head", "torso", "talus_l", "toes_l", "talus_r", "toes_r")


class LearningToRun(gym.Env):
    """An action excites each muscle, from 0 to 1. The reward is the metres that the pelvis moves forward."""

    def __init__(self, model: str, accuracy: float = 1e-2, step_seconds: float = 0.01) -> None:
        if not Path(model).is_file():
            raise ValueError(f"There is no model {model}. The manual's page on simulators says where to get it.")
        if not 0 < step_seconds <= EPISODE_SECONDS:
            raise ValueError(f"step_seconds must be above 0 and at most {EPISODE_SECONDS}, not {step_seconds}.")
        opensim.Logger.removeFileSink()  # or it writes opensim.log into the working directory
        opensim.Logger.setLevelString("error")
        self.model, self.accuracy, self.step_seconds = opensim.Model(model), accuracy, step_seconds
        controller = opensim.PrescribedController()
        for muscle in self.model.getMuscles():
            controller.addActuator(muscle)
            controller.prescribeControlForActuator(muscle.getName(), opensim.Constant(0.0))
        self.model.addController(controller)
        self.model.initSystem()
        functions = controller.get_ControlFunctions()
        self.excitations = [opensim.Constant.safeDownCast(functions.get(i)) for i in range(functions.getSize())]
        self.forward, self.height = map(self.model.getCoordinateSet().get, ("pelvis_tx", "pelvis_ty"))
        self.action_space = spaces.Box(0, 1, (len(self.excitations),))
        self.observation_space = spaces.Box(-np.inf, np.inf, self.reset()[0].shape)

    def observe(self) -> np.ndarray:
        """Joints, muscles and landmarks. Places are taken from the pelvis, so every stride looks the same."""
        state, here = self.state, np.array([self.forward.getValue(self.state), 0])
        self.model.realizeVelocity(state)
        joints = [joint for joint in self.model.getCoordinateSet() if not joint.getLocked(state)]
        places = [self.model.calcMassCenterPosition(state),
                  *(self.model.getBodySet().get(name).getPositionInGround(state) for name in LANDMARKS)]
        return np.concatenate([
            [joint.getValue(state) for joint in joints if joint.getName() != "pelvis_tx"],
            [joint.getSpeedValue(state) for joint in joints],
            [muscle.getActivation(state) for muscle in self.model.getMuscles()],
            *(place.to_numpy()[:2] - here for place in places),
            self.model.calcMassCenterVelocity(state).to_numpy()[:2]], dtype=np.float32)

    def has_fallen(self) -> bool:
        self.model.realizePosition(self.state)
        front = max(self.model.getBodySet().get(name).getPositionInGround(self.state)[0] for name in TOES)
        lead = self.forward.getValue(self.state) - front
        return self.height.getValue(self.state) < FALLEN_BELOW or lead > DIVING_PAST

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.model.initializeState()
        self.model.equilibrateMuscles(self.state)
        self.manager = opensim.Manager(self.model)
        # The muscles are stiff, so any method takes small steps. One of low order pays least for each.
        self.manager.setIntegratorMethod(opensim.Manager.IntegratorMethod_SemiExplicitEuler2)
        self.manager.setWriteToStorage(False)
        self.manager.setIntegratorAccuracy(self.accuracy)
        self.manager.initialize(self.state)
        return self.observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        for excitation, level in zip(self.excitations, action.tolist(), strict=True):
            excitation.setValue(level)
        before, checks = self.forward.getValue(self.state), max(1, round(self.step_seconds / CHECK_SECONDS))
        for _ in range(checks):
            self.state = self.manager.integrate(self.state.getTime() + self.step_seconds / checks)
            if fallen := self.has_fallen():
                break
        is_over = self.state.getTime() > EPISODE_SECONDS - self.step_seconds / 2
        return self.observe(), self.forward.getValue(self.state) - before, fallen, is_over, {}
