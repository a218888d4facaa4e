import shutil

import numpy as np
import pytest
from PIL import Image

from asd_convert import DataError, RecipeError
from asd_convert.data.dataset import read_samples
from asd_convert.data.label_table import read_table
from asd_convert.data.splits import set_aside
from asd_convert.recipes.recipe_file import _checked, load_recipe
from asd_convert.support.progress import log

CLEAN = "file,label,subject\nphotos/é.jpg,lächelnd,007\nphotos/b.jpg,neutral,8\n"


@pytest.fixture
def table(tmp_path):
    (tmp_path / "photos").mkdir()
    for name in ("é.jpg", "b.jpg"):
        (tmp_path / "photos" / name).touch()

    def read(text, encoding="utf-8"):
        (tmp_path / "labels.CSV").write_bytes(text.encode(encoding))
        return [(sample.path.name, sample.label, sample.subject) for sample in read_samples(tmp_path / "labels.CSV")]

    return read


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN.replace(",", ";").replace("\n", "\r\n"), "cp1252"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (CLEAN.replace("\n", "\r"), "utf-8"),
        ("sep=;\n" + CLEAN.replace(",", ";"), "utf-8"),
        ("My photos, 2026,,\n,,\n" + CLEAN.replace("\n", ",,\n,,\n\n"), "utf-8"),
        (CLEAN.replace("file,label,subject", '"File ", Label ,SUBJECT').replace(",n", ", n"), "utf-8"),
        (CLEAN.replace("/", "\\").replace("007", "7"), "utf-8"),
        (CLEAN.replace("é", "e\u0301").replace("ä", "a\u0308"), "utf-8"),
        (CLEAN + CLEAN, "utf-8"),
        (CLEAN.replace("007", "7.0").replace(",8", ',"8,0"'), "utf-8"),
        (CLEAN.replace("file,label,subject", "filename,class,person"), "utf-8"),
        (CLEAN.replace("file,label,subject", 'Image Path,Category,"Subject\nID"'), "utf-8"),
        (CLEAN.replace("file,label,subject", "img,class_name,studyParticipantNo."), "utf-8"),
        (CLEAN.replace("subject", "subject,class,person").replace("007", '007,"two\nlines, 5"" tall"'), "utf-8"),
    ],
)
def test_label_files_as_spreadsheets_save_them(table, text, encoding):
    assert table(text, encoding) == [("b.jpg", "neutral", "8"), ("é.jpg", "lächelnd", "7")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header"),
        (CLEAN.replace("label", "mood"), "no header"),
        (CLEAN.replace(",8", ","), "line 3 has no subject"),
        (CLEAN.replace(",8", ",#N/A"), "line 3 has no subject"),
        (CLEAN.replace("neutral", "NaN"), "line 3 has no label"),
        (CLEAN.replace("subject", "set").replace("007", "test").replace(",8", ","), "line 3 has no split"),
        (CLEAN.replace("label,subject", "class,category"), "both 'class' and 'category'"),
        (CLEAN.replace("007", "1.2E+11"), "line 2 .* rounded"),
        (CLEAN.replace("007", '"007'), "line 2 opens a quote"),
        (CLEAN.replace(",8\n", ',"8'), "line 3 opens a quote"),
        (CLEAN.replace("007", '"007').replace(",8", ',"8"'), "line 2 opens a quote"),
        pytest.param(CLEAN.replace("007", '"007') + CLEAN * 3000, "line 2 opens a quote", id="long quote"),
        (CLEAN + "photos/b.jpg,neutral,9\n", "lines 3 and 4 .* different subjects"),
        (CLEAN.replace("lächelnd", "1").replace("neutral", "1.0"), "spell them alike"),
        (CLEAN.replace("subject", "label"), "two columns"),
        (CLEAN + "Total,,2\n", "line 4 has no label"),
        (CLEAN + "photos/c.jpg,neutral,9\n", "line 4 .* does not exist"),
        (CLEAN + "photos/b.jpg,lächelnd,8\n", "lines 3 and 4"),
        (CLEAN + "photos/b.jpg,not, sure,8\n", "more cells"),
        (CLEAN.replace("lächelnd", "Neutral"), "differ only in case"),
        (CLEAN.replace("lächelnd", "\uff4eeutral."), "or punctuation"),
        (CLEAN.replace("lächelnd", "neutral"), "fewer than two classes"),
        (CLEAN.replace("subject", "split").replace("007", "tset"), "did you mean 'test'"),
    ],
)
def test_an_ambiguous_label_file_names_its_fault(table, text, cause):
    with pytest.raises(DataError, match=cause):
        table(text)


def test_folders_with_and_without_splits(tmp_path):
    for name in ("Train/a/1.JPG", "Train/b/2.jpg", "val/a/3.jpg", "test/b/deep/4.png", "test/b/._4.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert [(sample.split, sample.label) for sample in read_samples(tmp_path)] == [
        ("train", "a"),
        ("train", "b"),
        ("test", "b"),
        ("valid", "a"),
    ]
    assert [(sample.split, sample.label) for sample in read_samples(tmp_path / "Train")] == [("", "a"), ("", "b")]
    (tmp_path / "Train/c").mkdir()
    with pytest.raises(DataError, match="class 'c' has no photos"):
        read_samples(tmp_path)


def test_columns_are_known_by_their_content_and_named(table, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(log, "propagate", True)
    caplog.set_level("INFO", log.name)
    (tmp_path / "photos/c.jpg").touch()
    table(
        "image_id,path,label,name,usage,set\n"
        "1,photos/b.jpg,a,Ann,Training,A\n2,photos/c.jpg,b,Ann,Training,B\n3,photos/é.jpg,b,Bob,Test,B\n"
    )
    found = [(sample.subject, sample.split) for sample in read_samples(tmp_path / "labels.CSV")]
    assert found == [("ann", "train"), ("ann", "train"), ("bob", "test")]
    assert "file: 'path', label: 'label', subject: 'name', split: 'usage'" in caplog.text


@pytest.mark.parametrize("spelling", ["01007", "1007.00", '"1,007"', "1 007", "'1007", "\uff11007"])
def test_a_number_is_one_subject_however_it_is_written(table, spelling):
    assert table(CLEAN.replace("007", spelling))[1][2] == "1007"


def test_a_subject_column_may_be_wholly_empty(table):
    assert {row[2] for row in table(CLEAN.replace("007", "NaN").replace(",8", ","))} == {""}


def test_a_table_of_scores_needs_no_labels(table, tmp_path):
    (tmp_path / "scores.csv").write_text("filename,neutral,smiling\nphotos/b.jpg,0.25,0.75\n")
    (sample,) = read_table(tmp_path / "scores.csv", needs_label=False)
    assert (sample.label, sample.columns) == ("", {"neutral": "0.25", "smiling": "0.75"})


def test_photos_in_no_class_or_in_two_are_named(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(log, "propagate", True)
    for shade, name in enumerate(("a/1.png", "b/2.png", "loose.png")):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("L", (8, 8), shade).save(tmp_path / name)
    for name in ("a/failed.jpg", "b/failed.jpg"):
        (tmp_path / name).write_text("404")
    assert len(read_samples(tmp_path)) == 4
    assert "loose.png" in caplog.text
    shutil.copy(tmp_path / "a/1.png", tmp_path / "b/copy.png")
    with pytest.raises(DataError, match=r"1\.png and .*copy\.png are the same photo"):
        read_samples(tmp_path)


@pytest.mark.parametrize("seed", range(20))
def test_a_split_never_parts_a_group_or_takes_a_whole_class(seed):
    random = np.random.default_rng(seed)
    rows = random.integers(4, 80)
    labels, groups, among = (
        random.integers(3, size=rows),
        random.integers(rows // 2, size=rows),
        random.random(rows) < 0.9,
    )
    aside = set_aside(labels, groups, among, 0.2, seed)
    assert not (aside & ~among).any()
    assert not set(groups[aside]) & set(groups[among & ~aside])
    assert set(labels[among & ~aside]) == set(labels[among])


def test_settings_may_be_short_and_are_typed():
    recipe = load_recipe(
        "aff-svm",
        {"cnn": "mobilenetv2", "face": "none", "filters": "median,log", "c": "2", "gabor.gain": "3", "fine_tune": "2"},
    )
    assert (recipe.backbones, recipe.face.stage, recipe.filters.chain) == (
        {"cnn": "mobilenetv2", "vit": "deit-tiny"},
        "none",
        ["median", "log"],
    )
    assert (recipe.head.c, recipe.filters.gabor.gain, recipe.training.fine_tune) == (2.0, 3.0, 2)
    assert load_recipe("edlm", {"head": "svm", "filters": "none"}).head.members == 10
    assert load_recipe("dual-stream", {"streams": "landmarks"}).inputs == ["geometry", "blendshapes"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernal": "rbf"}, "did you mean 'kernel'"),
        ({"kernel": "rfb"}, "did you mean 'rbf'"),
        ({"cnn": "mobilenet"}, "did you mean 'mobilenetv2'"),
        ({"filters": "gabbor"}, "did you mean 'gabor'"),
        ({"head": "smv"}, "did you mean 'svm'"),
        ({"crop.kernel": "rbf"}, "did you mean 'head.kernel'"),
        ({"gain": "2"}, "ambiguous"),
        ({"margin": "0,2"}, "decimal point"),
        ({"members": "2.5"}, "whole number"),
        ({"size": "9999"}, "size must be"),
        ({"vit": "none"}, "fusion=none"),
        ({"streams": "both"}, "face=landmarker"),
        ({"backbones.head": "mobilenetv2"}, "cannot name"),
    ],
)
def test_a_wrong_setting_names_the_right_one(settings, message):
    with pytest.raises(RecipeError, match=message):
        load_recipe("aff-svm", settings)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_recipe_file_extends_a_built_in_one(tmp_path, encoding):
    (tmp_path / "mine.toml").write_bytes('# für uns\r\nextends = "edlm"\r\n[head]\r\nbudget = 5\r\n'.encode(encoding))
    assert load_recipe(tmp_path / "mine.toml") == load_recipe("edlm", {"budget": 5, "name": "custom"})


def test_a_head_may_have_switches():
    assert [_checked("balance", bool, value) for value in ("false", False, "True", True)] == [False, False, True, True]
    with pytest.raises(RecipeError, match="balance cannot be 'no'"):
        _checked("balance", bool, "no")
