"""On the same batch, dpo and grpo have the losses and the gradients of TRL."""

import pytest
import torch
import transformers
from kit import only
from texts import ROWS, tiny_model

from algos.plainrl_extras.hugging_face import Pretrained


def trl_trainer(kind, rows, options, **config):
    import datasets
    import trl

    tokenizer = transformers.AutoTokenizer.from_pretrained("base", pad_token="?")
    args = getattr(trl, f"{kind}Config")("trl", use_cpu=True, bf16=False, report_to=[], **config)
    return getattr(trl, f"{kind}Trainer")("base", args=args, train_dataset=datasets.Dataset.from_list(rows),
                                          processing_class=tokenizer, **options)


def nudge(*networks):
    """Moves them alike, away from their reference."""
    for network in networks:
        torch.manual_seed(1)
        for weight in network.parameters():
            weight.data += 0.05 * torch.randn_like(weight)


def assert_same_gradients(model, their_model, their_loss):
    their_loss.backward()
    ours, theirs = ([weight.grad for weight in network.parameters()] for network in (model.network, their_model))
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=2e-5)
    assert max(gradient.abs().max() for gradient in ours) > 1e-3


@pytest.mark.slow
@pytest.mark.learning
@only("dpo")
def test_the_loss_and_the_gradient_are_those_of_trl(script):
    agent = script.make_agent(script.Args(model=tiny_model(template=None), beta=0.3))
    rows = [{name: f" {row[name]} " for name in ("prompt", "chosen", "rejected")} for row in ROWS[:6]]
    trainer = trl_trainer("DPO", rows, {}, beta=0.3)
    nudge(agent.model, trainer.model)
    theirs = trainer.compute_loss(trainer.model, trainer.data_collator(list(trainer.train_dataset)))
    ours = script.update(agent, torch.optim.SGD(agent.parameters(), 0), 1e9, rows)["preference_loss"]
    assert ours.item() == pytest.approx(theirs.item(), abs=1e-4) and abs(theirs - 0.6931) > 0.01
    assert_same_gradients(agent.model, trainer.model, theirs)


@pytest.mark.slow
@pytest.mark.learning
@only("grpo")
@pytest.mark.parametrize(("flags", "config"), [
    ({}, {"loss_type": "grpo"}), ({"dr_grpo": True}, {"loss_type": "dr_grpo"}),
    ({"loss": "dapo"}, {"loss_type": "dapo", "epsilon_high": 0.28}),
    ({"loss": "gspo", "clip_coef": 0.1, "clip_high": 0.2},
     {"loss_type": "grpo", "importance_sampling_level": "sequence", "epsilon": 0.1, "epsilon_high": 0.2})])
def test_each_loss_and_its_gradient_are_those_of_trl(script, flags, config):
    args = script.Args(model=tiny_model(template=None), kl_coef=0.1, max_new_tokens=6, max_grad_norm=1e9, **flags)
    agent, reference = script.make_agent(args), Pretrained("base")
    trainer = trl_trainer("GRPO", ROWS, {"reward_funcs": lambda completions, **_: [0.0] * len(completions)},
                          beta=0.1, max_completion_length=6, use_bias_correction_kl=False, **config)
    texts, old = script.generate(reference, *script.encode_prompts(reference, ["a", "b c a"] * 4, 6), 6, False)
    nudge(agent.model, trainer.model)
    advantage, trainer.current_gradient_accumulation_steps = torch.randn(8), 1
    theirs = trainer.compute_loss(trainer.model, {
        "prompt_ids": texts.prompt, "prompt_mask": texts.prompt_mask.long(), "completion_ids": texts.completion,
        "completion_mask": texts.completion_mask.long(), "advantages": advantage, "old_per_token_logps": old,
        "ref_per_token_logps": old, "num_items_in_batch": texts.completion_mask.sum()})
    ours = script.update(agent, reference, torch.optim.SGD(agent.parameters(), 0), args, texts, old, advantage)
    assert (ours["policy_loss"] + 0.1 * ours["kl"]).item() == pytest.approx(theirs.item(), abs=1e-4)
    assert_same_gradients(agent.model, trainer.model, theirs)
