import gymnasium as gym


class JoypadSpace(gym.ActionWrapper):
    def __init__(self, env, moves):
        super().__init__(env)
        assert all(set(move) <= {"NOOP", "right", "left", "up", "down", "A", "B"} for move in moves)
        self.moves, self.action_space = moves, gym.spaces.Discrete(len(moves))

    def action(self, action):
        return self.moves[action]
