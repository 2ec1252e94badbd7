"""The checker's known answers: the scripts give them all, and a copy that does not is told where."""

import pytest
from kit import edited_copy, plainrl

from benchmarks.check.answers import ANSWERS
from benchmarks.check.mathematics import NOT_MATHEMATICS, findings, pure_functions
from benchmarks.same_text import definitions
from benchmarks.scripts import all_scripts

# Script, text, its faulty replacement, and words of the failure.
FAULTS = [
    ("ppo_discrete", "-torch.min(", "-torch.max(", "FAIL clipped_surrogate_loss"),
    ("ppo_discrete", "gae_lambda * (1 - terminated) * (1 - truncated)", "gae_lambda * (1 - terminated)",
     "FAIL generalized_advantages"),
    ("vpg", "reversed(range(len(reward) - 1))", "range(len(reward) - 1)", "FAIL generalized_advantages"),
    ("dqn", "chooser_q.argmax(", "chooser_q.argmin(",
     "greedy_value(chooser_q=[[5, 1, 3], [0, 2, 4]], target_q=[[2, 7, 1], [9, 8, 6]]): "
     "result = [7, 9], expected [2, 6]"),
    ("dqn", "q.device) < epsilon", "q.device) > epsilon", "q=40000 × [0, 2, 1], epsilon=0.3): frequencies"),
    ("dqn", "keepdim=True)).squeeze(-1)", "keepdim=True))", "result = [[2], [6]], expected [2, 6]"),
    ("sac_continuous", "next_q.amin(", "next_q.amax(", "FAIL soft_q_target"),
    ("sac_continuous", "return log_alpha * ", "return -log_alpha * ", "FAIL temperature_loss"),
    ("sac_continuous", "(-log_prob.detach().mean() -", "(-log_prob.mean() -", "gradient by log_prob = [-0.15, -0.15]"),
    ("vpg", "-(advantage * log_prob)", "(advantage * log_prob)", "result = -1, expected 1"),
    ("naf", "return -0.5 * ((action - mean)", "return 0.5 * ((action - mean)", "result = [32.5], expected [-32.5]"),
    ("a3c_mario", "advantage + value.detach()", "advantage + value", "gradient of output 0 by value = [[0, 0]]"),
    ("ppo_portfolio", "(weights - held)[1:]", "(weights - held)", "FAIL log_growth"),
    ("trpo", "(logits - torch.empty_like", "(logits + torch.empty_like", "FAIL sample_softmax"),
    ("trpo", "mean + self.log_std.exp() *", "mean + self.log_std *", "FAIL GaussianPolicy"),
    ("ppo_discrete", "entropy.sum(dim=-1)", "entropy.mean(dim=-1)", "FAIL MaskedPolicy"),
    ("td3", "(1 - unit) / 2 * space.low", "(1 + unit) / 2 * space.low", "FAIL scale_to_bounds"),
    ("td3", ", alpha=self.gamma)", ")", "FAIL RewardScaler"),
    ("crossq", "torch.baddbmm(self.bias, x, self.weight)", "x @ self.weight", "FAIL StackedLinear"),
    ("td3", "else x).relu()", "else x)", "more than linear"),
    ("ppo_lstm", "states[-1] * goes_on", "states[-1]", "FAIL Memory"),
    ("trpo", " + (1 - share) * (mean - self.mean).square()", "", "FAIL Normalizer"),
    ("dqn", "self.capacity), size", "self.capacity) - 1, size", "FAIL ReplayBuffer"),
    ("trpo", "advantage + args.ent_coef", "advantage - args.ent_coef", "FAIL improve_policy"),
    ("acktr", "max(1 - self.factor_decay,", "min(1 - self.factor_decay,", "FAIL KFAC"),
    ("a2c", "for gradient in gradients:", "for gradient in [x.grad for x in parameters]:", "can be read only once"),
    ("ppo_discrete", "logits.log_softmax(dim=-1)", "logits.softmax(dim=-1).log()", "FAIL softmax_log_prob_and_entropy"),
    ("sac_continuous", "2 * (math.log(2) - u - nn.functional.softplus(-2 * u))", "(1 - u.tanh() ** 2).log()", "finite"),
    ("vpg", "later = torch.where", "later = torch.wear", "AttributeError at line"),
]


def test_every_pure_function_has_known_answers_and_gives_them(script):
    """A new function needs an answer in benchmarks/check/answers/, or a place in NOT_MATHEMATICS."""
    assert dict(findings(script.module)) == dict.fromkeys(pure_functions(script.path)) != {}


def test_no_answer_or_excuse_outlives_its_function():
    assert {*ANSWERS, *NOT_MATHEMATICS} <= {name for path in all_scripts() for name in definitions(path)}


@pytest.mark.parametrize(("name", "old", "new", "words"), FAULTS, ids=[f"{f[0]}-{f[2]}" for f in FAULTS])
def test_a_wrong_function_is_named_and_nothing_is_trained(name, old, new, words):
    code, out, _ = plainrl("check", edited_copy(name, old, new))
    assert code == 1 and words in out and "skip training" in out and "gradient flow" not in out, out


@pytest.mark.parametrize(("old", "new", "function", "words"), [
    ("greedy_value", "my_value", "greedy_value", "my_value: no known answer"),
    ("chooser_q", "online_q", "greedy_value", "it takes (online_q, target_q), not (chooser_q, target_q)"),
    ("gamma: float)", "gamma: float, n: int = 1)", "q_target", "gamma, n), not"),
    ("def add(self, step: Transitions", "def add(self, step: Transitions, priority: float = 1", "ReplayBuffer",
     "it has no method add(step)")])
def test_a_changed_function_is_unchecked_and_no_failure(old, new, function, words):
    code, out, _ = plainrl("check", edited_copy("dqn", old, new), "--only", "mathematics")
    passed, *_, summary = out.splitlines()
    assert code == 0 and words in out and function in summary.partition("unchecked:")[2], out
    assert "epsilon_greedy" in passed and function not in passed


def test_a_copy_from_a_windows_editor_is_read():
    copy = edited_copy("dqn", "\n", "\r\n")
    copy.write_bytes(b"\xef\xbb\xbf" + copy.read_bytes())
    assert plainrl("check", copy, "--only", "mathematics").out.endswith(" passed\n")
