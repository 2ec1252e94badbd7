"""Labelled examples and graphs, as Mulan, pandas, NumPy and PyTorch Geometric save them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from kit import checkpoint

TABLE = pd.DataFrame({"x": np.arange(12) / 2, "y": np.arange(12) % 5, "z": 1.5,
                      "cat": [0, 1] * 6, "dog": [1, 1, 0] * 4})


@pytest.fixture
def labeller(copies):
    return copies("actor_critic_multilabel")


def read(labeller, text, name="a.csv", **flags):
    """Every row, in the order of its features, and the columns' names."""
    Path(name).write_text(text)
    *parts, columns = labeller.Args(data=name, folds=3, **flags or {"num_labels": 2}).splits
    return sorted(row for part in parts for row in torch.cat(part, dim=1).tolist()), columns


@pytest.mark.parametrize("text", [
    TABLE.set_axis([0, 1, 2, "cat", "dog"], axis=1).to_csv(index=False), TABLE.set_axis(range(5), axis=1).to_csv(),
    TABLE.to_csv(index_label="Unnamed: 0"), TABLE.to_csv(index_label="Unnamed: 0.1", sep=";", decimal=",")],
    ids=range(4))
def test_the_names_and_row_numbers_of_pandas(labeller, text):
    assert read(labeller, text)[0] == TABLE.to_numpy().tolist()


def test_rows_without_names_are_refused(labeller):
    with pytest.raises(ValueError, match="names are missing"):
        read(labeller, TABLE.assign(x="red").to_csv(index=False, header=False))


def test_an_apostrophe_in_an_arff_name(labeller):
    Path("a.xml").write_text("""<labels><label name="Anna's cat"/><label name="dog"/></labels>""")
    head = "".join(f"@attribute {name} numeric\n" for name in ("x", "y", "z", r"'Anna\'s cat'", "dog"))
    rows, columns = read(labeller, f"@relation r\n{head}@data\n{TABLE.to_csv(index=False, header=False)}", "a.arff",
                         num_labels=0)
    assert rows == TABLE.to_numpy().tolist() and columns["labels"] == ["Anna's cat", "dog"]


def test_a_missing_feature_gets_the_mean_of_the_training_rows_alone(labeller):
    Path("a.csv").write_text(TABLE.to_csv())
    Path("test.csv").write_text(TABLE.assign(x=[np.nan] + [100] * 11).to_csv(na_rep="?"))
    training, _, test, _ = labeller.Args(data="a.csv", test_data="test.csv", num_labels=2, folds=3).splits
    assert test.features[0, 0] == training.features[:, 0].mean()
    with pytest.raises(ValueError, match=r'row 3, column cat: "\?" is neither'):
        read(labeller, TABLE.assign(cat=[0, "?"] * 6).to_csv())


def test_a_category_becomes_columns_and_an_identifier_is_refused(labeller):
    rows, columns = read(labeller, TABLE.assign(z=["Red", "a=b", ""] + ["red", "a=b", ""] * 3).to_csv())
    assert columns["features"] == ["x", "y", "z=a=b", "z=red"]
    assert [row[2:4] for row in rows] == [[0, 1], [1, 0], [0, 0]] * 4
    named = TABLE.rename(index="row{}".format).to_csv(index_label="id")
    with pytest.raises(ValueError, match='--ignore-columns "id"'):
        read(labeller, named)
    assert read(labeller, named, num_labels=2, ignore_columns=["id"])[0] == TABLE.to_numpy().tolist()
    with pytest.raises(ValueError, match='row 13, column y: "1O" is not a finite number'):
        read(labeller, TABLE.assign(y=[*range(11), "1O"]).to_csv())


def test_a_saved_model_reads_gaps_and_categories_as_its_training_did(labeller, monkeypatch):
    TABLE.assign(z=["red", "blue"] * 6).to_csv("a.csv")
    labeller.tiny_run(data="a.csv", num_labels=2, folds=3)
    Path("new.csv").write_text("z,y,x\nRED,1,\ngreen,2,3\n")
    seen = []
    monkeypatch.setattr(labeller.Agent, "predict", lambda _, features: seen.extend(features.tolist()) or features)
    labeller.cli("--play", "run", "--predict", "new.csv")
    assert seen == [[labeller.load_agent("run").shift[0].item(), 1, 0, 1], [3, 2, 0, 0]]


def test_a_run_that_learned_from_the_row_numbers_still_resumes(labeller):
    TABLE.to_csv("a.csv", index_label="Unnamed: 0")
    labeller.tiny_run(data="a.csv", num_labels=2, folds=3, ignore_row_numbers=False)
    saved = checkpoint()
    del saved["args"]["ignore_row_numbers"]
    torch.save(saved, "run/checkpoint.pt")
    code, out, _ = labeller.cli("--resume", "run")
    assert code == 0 and "Features: 4." in out


@pytest.mark.parametrize("folder", ["root", "root/S", "root/S/raw"])
def test_graphs_from_savetxt_in_a_raw_folder(copies, folder):
    Path("root/S/raw").mkdir(parents=True)
    parts = {"A": np.arange(1, 13).reshape(6, 2), "graph_indicator": np.repeat(range(1, 7), 2),
             "graph_labels": [1, -1] * 3}
    for part, values in parts.items():
        np.savetxt(f"root/S/raw/S_{part}.txt", values, header=part)
    graphs = copies("ppo_graph_explainer").read_graphs(Path(folder))
    assert graphs.class_names == ["-1", "1"] and graphs.edges[:3].tolist() == [[0, 1], [1, 0], [2, 3]]
    np.savetxt("root/S/raw/S_graph_labels.txt", [1, 0.5] * 3)
    with pytest.raises(ValueError, match=r"row 2, column 1: 0\.5 is not a whole number"):
        copies("ppo_graph_explainer").read_graphs(Path(folder))
