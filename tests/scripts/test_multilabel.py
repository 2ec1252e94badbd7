"""Label sequences, their rewards and metrics, and the files that they come from."""

from pathlib import Path

import numpy as np
import pytest
import torch
from held import at_each_turn
from hypothesis import given
from hypothesis import strategies as st
from kit import checkpoint, weights

from benchmarks.report.runs import read_scalars

ROWS = [[i % 3 * 0.5, i % 2, i % 2, int(i % 3 == 0)] for i in range(12)]
CSV = "x,word,red,blue\n" + "".join(",".join(map(str, row)) + "\n" for row in ROWS)
HEAD = "@relation r\n@attribute x numeric\n" + "".join(f"@attribute {x} {{0,1}}\n" for x in ("word", "red", "blue"))
ARFF = HEAD + "@data\n" + CSV.partition("\n")[2]
SPARSE = HEAD + "@data\n" + "".join("{" + ",".join(f"{j} {x}" for j, x in enumerate(row) if x) + "}\n" for row in ROWS)
XML = '<labels xmlns="http://mulan.sourceforge.net/labels"><label name="blue"/><label name="RED"/></labels>'


@pytest.fixture(scope="module")
def labeller(copies):
    return copies("actor_critic_multilabel")


def column(*tokens):
    return torch.tensor(tokens).unsqueeze(-1)


@given(st.permutations(range(7)), st.sets(st.integers(0, 5)))
def test_rewards_add_up_to_the_sets_f1_and_the_own_order_keeps_what_was_right(labeller, tokens, labels):
    true, named = torch.tensor([[float(i in labels) for i in range(6)]]), tokens[:tokens.index(6)]
    f1 = 2 * len(labels & set(named)) / (len(labels) + len(named)) if labels or named else 1
    assert labeller.step_rewards(column(*tokens), true, "f1").sum() == pytest.approx(f1, abs=1e-6)
    *target, stop = labeller.ordered_labels(true, labeller.own_places(column(*tokens), 6)).flatten().tolist()
    right = [label for label in named if label in labels]
    assert target[:len(right)] == right and sorted(target) == sorted(labels) and stop == 6


def test_no_label_repeats_and_padding_adds_no_loss(labeller):
    labeller.tiny_run()
    agent, features = labeller.load_agent("run"), torch.randn(200, 20)
    sequence, _, _ = agent.unroll(features, lambda _, logits: labeller.sample_softmax(logits))
    assert labeller.named_labels(sequence, 8).sum(dim=0).max() == 1
    target = torch.tensor([[0, 3], [1, 8], [8, 8]])
    alone = [labeller.supervised_loss(agent, features[i:i + 1], target[:3 - i, i:i + 1]).item() for i in (0, 1)]
    assert labeller.supervised_loss(agent, features[:2], target).item() == pytest.approx(np.mean(alone))


@pytest.mark.slow
@pytest.mark.parametrize(("reward", "metric"), [("f1", "example_f1"), ("ndcg", "ndcg_at_5")])
def test_the_actor_critic_learns_with_no_supervision(labeller, reward, metric):
    labeller.train(labeller.Args(pretrain_fraction=0, alpha=1, reward=reward, total_timesteps=25_600, run_dir="run",
                                 ent_coef=0.01, dropout=0.0))
    assert read_scalars(Path("run"))[f"validation/{metric}"][1][-1] > 0.6


def test_validation_alone_chooses_both_best_models(labeller):
    def fail_the_last_validations(held):
        if held["steps"] == 256:
            held["learner"].scores = lambda examples: {"example_f1": 0, "ndcg_at_5": 0}

    with at_each_turn(labeller, fail_the_last_validations):
        result = labeller.tiny_run(total_timesteps=320, learning_rate=0.03, label_order="own")
    scalars = read_scalars(Path("run"))
    validation = labeller.read_task(labeller.Args(**labeller.flags())).validation
    for file, metric in [("best.pt", "example_f1"), ("best_ranking.pt", "ndcg_at_5")]:
        seen = scalars[f"validation/{metric}"][1]
        assert labeller.load_agent(f"run/{file}").scores(validation)[metric] == pytest.approx(seen.max()) != seen[-1]
    assert f"{result['eval_returns'][0]:.3f}" in labeller.cli("--play", "run").out


def test_the_best_ranking_model_opens_when_it_is_not_the_best_for_f1(labeller):
    def improve_only_the_ranking(held):
        held["learner"].scores = lambda examples: {"example_f1": 1 / (1 + held["steps"]), "ndcg_at_5": held["steps"]}

    with at_each_turn(labeller, improve_only_the_ranking):
        labeller.tiny_run(total_timesteps=320, learning_rate=0.03)
    last = checkpoint("run")["learner"]["actor.weight"]
    assert labeller.load_agent("run/best_ranking.pt").actor.weight.equal(last)
    assert not labeller.load_agent("run").actor.weight.equal(last)
    assert labeller.cli("--play", "run/best_ranking.pt").out != labeller.cli("--play", "run").out


def splits(labeller, files, **flags):
    for name, text in files.items():
        Path(name).write_text(text)
    return labeller.read_task(labeller.Args(data=next(iter(files)), folds=3, **flags))


@pytest.mark.parametrize(("files", "flags"), [
    ({"a.csv": CSV}, {"labels": ["Blue", "red"]}), ({"a.arff": SPARSE}, {"num_labels": 2}),
    ({"a.arff": ARFF.replace("numeric", "integer").replace("word {0,1}", "word {0,1,1,?}")}, {"num_labels": 2}),
    ({"a.CSV": "\ufeffTitle\r\n" + CSV.replace(",", ";").replace(".", ",")}, {"num_labels": 2}),
    ({"a-train.arff": ARFF.replace("@relation r", "@relation 'r: -C 2'"), "a.xml": XML}, {}),
    ({"a.ARFF": ARFF.replace("@relation r", "% note\n@RELATION 'r: -C -2'").replace("@data", "\n@DATA")}, {})])
def test_every_format_gives_the_same_examples(labeller, files, flags):
    *parts, columns = splits(labeller, files, **flags)
    assert columns == {"features": ["x", "word"], "labels": ["red", "blue"]}
    assert sorted(row for part in parts for row in torch.cat(part, dim=1).tolist()) == sorted(ROWS)


def test_meka_labels_come_first_and_words_become_columns(labeller):
    text = "@relation 'r -C 1'\n@attribute y {0,1}\n@attribute c {low,high}\n@data\n" + "1,high\n0,low\n" * 3
    training, _, _, columns = splits(labeller, {"a.arff": text})
    assert columns["features"] == ["c=low", "c=high"] and training.features[:, 1].equal(training.labels[:, 0])


def test_the_folds_cover_the_file(labeller):
    folds = [splits(labeller, {"a.csv": CSV}, num_labels=2, validation_fold=fold).validation for fold in range(3)]
    assert sorted(row for fold in folds for row in torch.cat(fold, dim=1).tolist()) == sorted(ROWS)


@pytest.mark.parametrize(("files", "flags", "words"), [
    ({"a.csv": CSV}, {}, "Which columns"), ({"a.csv": CSV}, {"labels": ["green"]}, "no column named green"),
    ({"a.csv": CSV}, {"labels": ["x"]}, 'row 3, column x: "0.5" is neither 0 nor 1'),
    ({"a.arff": ARFF.replace("0.5,1,1", "0.5,1,?", 1)}, {"num_labels": 2}, "row 8, column red"),
    ({"a.arff": ARFF + "1,2\n"}, {"num_labels": 2}, "line 19"), ({"a.arff": ARFF, "a.xml": "<"}, {}, "not valid XML"),
    ({"a.arff": "@relation r\n@attribute x real\n@attribute a {n,y}\n@data\n1,n"}, {"num_labels": 2}, "label a needs"),
    ({"a.csv": CSV[:36]}, {"num_labels": 2}, "too few rows"), ({"a.csv": CSV}, {"num_labels": 4}, "no column left")])
def test_unusable_files_are_named(labeller, files, flags, words):
    with pytest.raises(ValueError, match=words):
        splits(labeller, files, **flags)


def test_a_resume_refuses_changed_examples(labeller):
    Path("a.csv").write_text(CSV)
    labeller.tiny_run(data="a.csv", num_labels=2, folds=3)
    Path("a.csv").write_text(CSV.replace("0.5", "0.25"))
    assert "began with" in labeller.cli("--resume", "run").err


@pytest.mark.slow
def test_test_labels_change_no_weight_and_a_saved_model_labels_a_new_file(labeller):
    Path("a.csv").write_text(CSV)
    Path("flipped.csv").write_text(CSV.replace("red,blue", "blue,red"))
    flags = {"data": "a.csv", "num_labels": 2, "folds": 3, "total_timesteps": 1600, "dropout": 0.0,
             "learning_rate": 0.03}
    right, wrong = (labeller.tiny_run(**flags, test_data=f"{name}.csv", run_dir=name) for name in ("a", "flipped"))
    assert weights("a").equal(weights("flipped")) and checkpoint("a")["agent"]["best_f1"] == 1
    assert right["metrics"]["example_f1"] > wrong["metrics"]["example_f1"]
    assert labeller.train(labeller.Args(resume="a", test_data="flipped.csv"))["metrics"] == wrong["metrics"]
    Path("a.csv").unlink()
    assert f"example_f1 {wrong['metrics']['example_f1']:.3g}" in labeller.cli("--play", "flipped").out
    Path("new.csv").write_text("Note;WORD;X\none;1;0,5\ntwo;0;0\n")
    assert labeller.cli("--play", "a", "--predict", "new.csv").out == "red,blue\n1,0\n0,1\n"
