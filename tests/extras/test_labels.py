"""Labelled examples, as Mulan, MEKA, pandas and spreadsheets save them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from algos.plainrl_extras.labels import print_labels, read_columns, read_examples

ROWS = [[i % 3 * 0.5, i % 2, i % 2, int(i % 3 == 0)] for i in range(12)]
CSV = "x,word,red,blue\n" + "".join(",".join(map(str, row)) + "\n" for row in ROWS)
HEAD = "@relation r\n@attribute x numeric\n" + "".join(f"@attribute {x} {{0,1}}\n" for x in ("word", "red", "blue"))
ARFF = HEAD + "@data\n" + CSV.partition("\n")[2]
SPARSE = HEAD + "@data\n" + "".join("{" + ",".join(f"{j} {x}" for j, x in enumerate(row) if x) + "}\n" for row in ROWS)
XML = '<labels xmlns="http://mulan.sourceforge.net/labels"><label name="blue"/><label name="RED"/></labels>'
TABLE = pd.DataFrame({"x": np.arange(12) / 2, "y": np.arange(12) % 5, "z": 1.5,
                      "cat": [0, 1] * 6, "dog": [1, 1, 0] * 4})


def read(files, **options):
    """The first file's rows, as features and then labels, and the columns' names."""
    for name, text in files.items():
        Path(name).write_text(text, encoding="utf-8")
    examples, columns = read_examples(Path(next(iter(files))), **options)
    return torch.cat(examples, dim=1).tolist(), columns


def read_table(text, **options):
    return read({"a.csv": text}, num_labels=2, **options)


@pytest.mark.parametrize(("files", "options"), [
    ({"a.csv": CSV}, {"labels": ["Blue", "red"]}), ({"a.arff": SPARSE}, {"num_labels": 2}),
    ({"a.arff": ARFF.replace("numeric", "integer").replace("word {0,1}", "word {0,1,1,?}")}, {"num_labels": 2}),
    ({"a.CSV": "\ufeffTitle\r\n" + CSV.replace(",", ";").replace(".", ",")}, {"num_labels": 2}),
    ({"a-train.arff": ARFF.replace("@relation r", "@relation 'r: -C 2'"), "a.xml": XML}, {}),
    ({"a.ARFF": ARFF.replace("@relation r", "% note\n@RELATION 'r: -C -2'").replace("@data", "\n@DATA")}, {})])
def test_every_format_gives_the_same_examples(files, options):
    assert read(files, **options) == (ROWS, {"features": ["x", "word"], "labels": ["red", "blue"]})


def test_meka_labels_come_first_and_words_become_columns():
    text = "@relation 'r -C 1'\n@attribute y {0,1}\n@attribute c {low,high}\n@data\n1,high\n0,low\n"
    assert read({"a.arff": text}) == ([[0, 1, 1], [1, 0, 0]], {"features": ["c=low", "c=high"], "labels": ["y"]})


@pytest.mark.parametrize(("files", "options", "words"), [
    ({"a.csv": CSV}, {}, "Which columns"), ({"a.csv": CSV}, {"labels": ["green"]}, "no column named green"),
    ({"a.csv": CSV}, {"labels": ["x"]}, 'row 3, column x: "0.5" is neither 0 nor 1'),
    ({"a.arff": ARFF.replace("0.5,1,1", "0.5,1,?", 1)}, {"num_labels": 2}, "row 8, column red"),
    ({"a.arff": ARFF + "1,2\n"}, {"num_labels": 2}, "line 19"), ({"a.arff": ARFF, "a.xml": "<"}, {}, "not valid XML"),
    ({"a.arff": "@relation r\n@attribute x real\n@attribute a {n,y}\n@data\n1,n"}, {"num_labels": 2}, "label a needs"),
    ({"a.csv": CSV}, {"num_labels": 4}, "no column left"),
    ({"a.csv": TABLE.assign(x="red").to_csv(index=False, header=False)}, {"num_labels": 2}, "names are missing"),
    ({"a.csv": TABLE.assign(cat=[0, "?"] * 6).to_csv()}, {"num_labels": 2}, r'row 3, column cat: "\?" is neither'),
    ({"a.csv": TABLE.assign(y=[*range(11), "1O"]).to_csv()}, {"num_labels": 2}, 'row 13, column y: "1O" is not a')])
def test_unusable_files_are_named(files, options, words):
    with pytest.raises(ValueError, match=words):
        read(files, **options)


@pytest.mark.parametrize("text", [
    TABLE.set_axis([0, 1, 2, "cat", "dog"], axis=1).to_csv(index=False), TABLE.set_axis(range(5), axis=1).to_csv(),
    TABLE.to_csv(index_label="Unnamed: 0"), TABLE.to_csv(index_label="Unnamed: 0.1", sep=";", decimal=",")],
    ids=range(4))
def test_the_names_and_row_numbers_of_pandas(text):
    assert read_table(text)[0] == TABLE.to_numpy().tolist()


def test_row_numbers_can_be_kept_as_a_feature():
    rows, _ = read_table(TABLE.to_csv(index_label="Unnamed: 0"), ignore_row_numbers=False)
    assert rows == TABLE.reset_index().to_numpy().tolist()


def test_an_apostrophe_in_an_arff_name():
    head = "".join(f"@attribute {name} numeric\n" for name in ("x", "y", "z", r"'Anna\'s cat'", "dog"))
    rows, columns = read({"a.arff": f"@relation r\n{head}@data\n{TABLE.to_csv(index=False, header=False)}",
                          "a.xml": """<labels><label name="Anna's cat"/><label name="dog"/></labels>"""})
    assert rows == TABLE.to_numpy().tolist() and columns["labels"] == ["Anna's cat", "dog"]


def test_a_category_becomes_columns_and_an_identifier_is_refused():
    rows, columns = read_table(TABLE.assign(z=["Red", "a=b", ""] + ["red", "a=b", ""] * 3).to_csv())
    assert columns["features"] == ["x", "y", "z=a=b", "z=red"]
    assert [row[2:4] for row in rows] == [[0, 1], [1, 0], [0, 0]] * 4
    named = TABLE.rename(index="row{}".format).to_csv(index_label="id")
    with pytest.raises(ValueError, match='--ignore-columns "id"'):
        read_table(named)
    assert read_table(named, ignore_columns=["id"])[0] == TABLE.to_numpy().tolist()


def test_another_file_is_read_in_the_training_files_columns():
    Path("new.csv").write_text("z,y,X\nRED,1,\ngreen,2,3\n")
    features, labels = read_columns(Path("new.csv"), ["x", "y", "z=blue", "z=red"])
    assert features.nan_to_num(-1).tolist() == [[-1, 1, 0, 1], [3, 2, 0, 0]] and labels.shape == (2, 0)


def test_a_predicted_labels_name_is_never_a_formula(capsys):
    print_labels(["=1+1", "-x", "@a", "b"], torch.tensor([[1.0, 0, 0, 1]]))
    assert capsys.readouterr().out == "'=1+1,'-x,'@a,b\n1,0,0,1\n"
