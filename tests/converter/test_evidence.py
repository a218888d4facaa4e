import csv
import dataclasses
import json
import os
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image, ImageDraw
from sklearn import metrics

import asd_convert
from asd_convert.data.dataset import read_samples
from asd_convert.evidence.predictions import Predictions, class_indices
from asd_convert.evidence.scoring import accuracy, held_out, measure
from asd_convert.evidence.shortcut import shortcut
from asd_convert.pictures.synthetic import EXPRESSIONS, write_faces
from asd_convert.reports.render import as_junit, as_markdown, as_text
from asd_convert.reports.sections import Section, evaluation_sections
from asd_convert.reports.verdict import verdict_of
from asd_convert.support.checks import Check
from asd_convert.support.files import file_sha256
from asd_runtime.bundle import read_bundle
from tests.support import ROOT, repacked, run, shared, tool, unpacked

NO_TIMING = asd_convert.Thresholds(max_latency_ratio=100)


@pytest.mark.parametrize("seed", range(8))
def test_metrics_equal_scikit_learns(seed):
    random, classes = np.random.default_rng(seed), 2 + seed % 2
    truth = random.integers(classes, size=80)
    scores = random.integers(1, 6, (80, classes)) + 2.0 * np.eye(classes)[truth]  # with many ties, as votes have
    scores /= scores.sum(1, keepdims=True)
    labels, names = scores.argmax(1), list("abc"[:classes])
    found = measure(Predictions(truth, labels, scores, np.arange(80) // 2), names, {"b": 0.01})
    assert found.accuracy.value == pytest.approx(metrics.accuracy_score(truth, labels))
    assert found.balanced_accuracy_of_all.value == pytest.approx(metrics.balanced_accuracy_score(truth, labels))
    assert found.confusion == metrics.confusion_matrix(truth, labels).tolist()
    assert found.macro.f1.value == pytest.approx(metrics.f1_score(truth, labels, average="macro"))
    assert found.calibration.brier == pytest.approx(metrics.brier_score_loss(truth, scores))
    for index, name in enumerate(names):
        actual, given = truth == index, labels == index
        precision, recall, f1, _ = metrics.precision_recall_fscore_support(actual, given, average="binary")
        specificity = metrics.recall_score(~actual, ~given)
        areas = [area(actual, scores[:, index]) for area in (metrics.roc_auc_score, metrics.average_precision_score)]
        assert [own.value for own in vars(found.per_class[name]).values()] == pytest.approx(
            [precision, recall, specificity, f1, (precision * recall) ** 0.5, *areas]
        )
        if name == "b":
            assert found.predictive_values["b"].positive.value == pytest.approx(
                recall / (recall + 99 * (1 - specificity))
            )


def test_intervals_respect_subjects_and_doubt_a_perfect_score():
    right, truth, scores = (np.arange(200) // 10 % 4 > 0).astype(int), np.ones(200, int), np.zeros((200, 2))
    by_photo, by_subject = (accuracy(Predictions(truth, right, scores, np.arange(200) // size)) for size in (1, 10))
    assert by_subject.high - by_subject.low > 2 * (by_photo.high - by_photo.low)
    assert accuracy(Predictions(truth, truth, scores, np.arange(200) // 20)).low < 0.75
    one_wrong = Predictions(truth[:30], (np.arange(30) > 0).astype(int), scores[:30], np.arange(30))
    assert accuracy(one_wrong).low < 0.85


def test_a_photo_without_a_label_counts_against_accuracy_and_the_share_answered():
    first_scores = np.array([0.97, 0.92, 0.75, 0.55, 0])
    scores = np.column_stack([first_scores, 1 - first_scores])
    truth = np.array([0, 0, 0, 1, 1])
    labels = np.array([0, 0, 0, 0, -1])
    found = measure(Predictions(truth, labels, scores, np.arange(5)), ["a", "b"])
    assert (found.accuracy.value, found.accuracy_of_all.value) == (0.75, 0.6)
    levels = [(level.min_confidence, level.answered, level.accuracy.value) for level in found.confidence_levels]
    assert levels == [(0, 0.8, 0.75), (0.6, 0.6, 1), (0.8, 0.4, 1), (0.95, 0.2, 1)]
    result = held_out(truth, labels, np.arange(5), ["a", "b", "c"])
    assert (result.photos, result.accuracy, result.recall) == (5, 0.6, {"a": 1, "b": 0, "c": None})
    assert result.interval[0] < 0.6 < result.interval[1]


def test_evaluate_leaves_out_what_was_fitted_or_says_that_it_cannot_tell(bundle, drawn, tmp_path):
    options = ["--data", drawn, "--quick", "--json"]
    report = json.loads(
        run("asd-convert", "evaluate", bundle, *options, "--folds=3", "--by=Subject", "--prevalence=smiling=0.1").stdout
    )
    assert report["photos"] == {"in_data": 60, "seen": 48, "evaluated": 12, "scored": 12, "subjects": 4}
    assert (len(report["groups"]["subject"]), report["alarms"]) == (4, [])
    assert report["cross_validation"]["photos"] == 60
    assert report["cross_validation"]["accuracy"]["value"] > 0.8
    shutil.copy(bundle, tmp_path / "alone.asd")
    alone = asd_convert.evaluate(tmp_path / "alone.asd", drawn, quick=True)
    assert "Cannot tell" in as_text(evaluation_sections(alone))
    assert (alone.alarms, alone.checks[0].passed, verdict_of(alone).level) == ([], False, "unchecked")


def test_strict_fails_when_it_cannot_tell_what_was_fitted(bundles, tmp_path):
    data = write_faces(tmp_path, range(40, 45))
    shutil.copy(bundles("edlm"), tmp_path / "alone.asd")
    done = run("asd-convert", "evaluate", tmp_path / "alone.asd", "--data", data, "--strict", code=3)
    assert "leakage (cannot tell" in done.stderr


def test_photos_that_cannot_be_scored_leak_nothing_but_cropped_copies_do(bundle, drawn, tmp_path):
    data = shutil.copytree(drawn.parent, tmp_path / "photos") / "labels.csv"
    with data.open("a") as table:
        for subject in range(6):  # at least two were fitted on
            (data.parent / f"broken-{subject}.jpg").write_text("404")
            Image.effect_noise((64, 64), 9).save(data.parent / f"wall-{subject}.jpg")
            table.write(f"broken-{subject}.jpg,neutral,{subject}\nwall-{subject}.jpg,neutral,{subject}\n")
    before = asd_convert.evaluate(bundle, data, quick=True)
    assert before.checks[0].passed
    with data.open("a") as table:
        for subject in range(20):
            photo = Image.open(data.parent / f"neutral/{subject:03}.jpg")
            photo.crop((10, 6, 310, 312)).save(data.parent / f"copy-{subject}.jpg")
            table.write(f"copy-{subject}.jpg,neutral,copy {subject}\n")
    after = asd_convert.evaluate(bundle, data, quick=True)
    assert len(after.leakage.findings) == 16
    assert after.photos.evaluated == before.photos.evaluated + 4
    assert verdict_of(after).level == "alarm"


def test_planted_leaks_are_reported(bundle, tmp_path):
    write_faces(tmp_path, range(40, 46))
    shutil.copy(tmp_path / "neutral/040.jpg", tmp_path / "copy.jpg")
    Image.open(tmp_path / "neutral/041.jpg").resize((200, 200)).save(tmp_path / "smaller.jpg", quality=60)
    rows = [
        (f"{name}/0{subject}.jpg", name, subject, "train" if subject < 43 else "test")
        for subject in range(40, 46)
        for name in EXPRESSIONS[:2]
    ]
    rows[5] = (*rows[5][:3], "test")
    rows += [("copy.jpg", "neutral", 90, "test"), ("smaller.jpg", "neutral", 91, "test")]
    with (tmp_path / "labels.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([("file", "label", "subject", "split"), *rows])
    findings = asd_convert.evaluate(bundle, tmp_path / "labels.csv", quick=True).leakage.findings
    assert {os.path.basename(own.file): own.kind for own in findings} == {
        "copy.jpg": "duplicate",
        "042.jpg": "subject",
        "smaller.jpg": "near-duplicate",
    }


def test_a_planted_background_shortcut_is_reported(bundles, tmp_path):
    data = write_faces(tmp_path, range(40, 52))
    for path in (tmp_path / "smiling").iterdir():
        image = Image.open(path)
        ImageDraw.Draw(image).rectangle((0, 0, 25, 320), "white")
        image.save(path)
    done = run("asd-convert", "evaluate", bundles("edlm"), "--data", data, "--strict", code=3)
    assert "Shortcut: ALARM" in done.stdout
    assert "rotation, 20 degrees" in done.stdout


@pytest.mark.parametrize("planted", [False, True])
def test_the_shortcut_alarm_on_unposed_photos(bundles, tmp_path, planted):
    samples = read_samples(shared("genki/train"))[::13]
    for row, sample in enumerate(samples):
        image = Image.open(sample.path).convert("RGB")
        if planted and sample.label == "smiling":
            ImageDraw.Draw(image).rectangle((0, 0, image.width // 10, image.height // 10), "red")
        samples[row] = dataclasses.replace(sample, path=tmp_path / f"{row}.bmp")
        image.save(samples[row].path)
    truth = class_indices(samples, ["neutral", "smiling"])
    found = shortcut(read_bundle(bundles("edlm")), samples, truth, np.arange(len(samples)))
    assert found.photos > 100
    assert found.alarm == planted


def test_compare_passes_the_same_bundle_and_fails_a_worse_one(bundle, drawn, tmp_path):
    same = asd_convert.compare(bundle, bundle, drawn, NO_TIMING)
    assert (same.passed, same.changed, same.size_ratio, same.photos.evaluated) == (True, [], 1, 12)
    fields, members = unpacked(bundle)
    worse = repacked(tmp_path / "worse.asd", fields | {"classes": ["smiling", "neutral", "surprised"]}, members)
    reports = ["--junit", tmp_path / "compare.xml", "--summary", tmp_path / "compare.md"]
    report = json.loads(
        run(
            "asd-convert",
            "compare",
            bundle,
            worse,
            "--data",
            drawn,
            "--json",
            "--max-latency-ratio=100",
            *reports,
            code=3,
        ).stdout
    )
    assert report["metrics"]["accuracy"]["difference"]["high"] < 0
    assert len(report["changed"]) >= 6
    assert ElementTree.parse(tmp_path / "compare.xml").find("testsuite").attrib["failures"] == "2"
    assert "FAILED" in (tmp_path / "compare.md").read_text()
    assert not asd_convert.compare(bundle, bundle, drawn, dataclasses.replace(NO_TIMING, max_size_ratio=0.9)).passed


def test_users_text_stays_text_in_markdown_and_xml():
    nasty = "<b>|[x](y)\n\x00`"
    assert "&lt;b&gt;\\|\\[x\\](y)" in as_markdown([Section("title", [nasty], [["a"], [nasty]])])
    assert (
        ElementTree.fromstring(as_junit("suite", [Check(nasty, False, nasty)]))
        .find(".//testcase")
        .attrib["name"]
        .startswith("<b>")
    )


def test_the_report_in_a_real_browser(bundle, tmp_path):
    from playwright.sync_api import sync_playwright

    nasty = "<img src=x onerror=alert(1)>$\\frac$笑"
    fields = dataclasses.asdict(read_bundle(bundle).manifest)
    fields |= {"classes": ["smiling", nasty, "surprised"], "model_version": "2027.1"}
    renamed = repacked(tmp_path / "model.asd", fields, unpacked(bundle)[1])
    write_faces(tmp_path / "data", range(40, 44), EXPRESSIONS)
    (tmp_path / "data/neutral").rename(tmp_path / "data" / nasty)
    evaluation = asd_convert.evaluate(renamed, tmp_path / "data", quick=True)
    for name, photos in (("plain.html", False), ("photos.html", True)):
        asd_convert.write_report(renamed, evaluation, tmp_path / name, photos=photos)
    assert "image/jpeg" not in (tmp_path / "plain.html").read_text()
    with sync_playwright() as playwright:
        page, events = playwright.chromium.launch(executable_path=tool("chromium")).new_page(), []
        page.on("request", lambda request: events.append(request.url))
        page.on("dialog", lambda dialog: events.append("dialog") or dialog.dismiss())
        page.goto((tmp_path / "photos.html").as_uri())
        assert [event for event in events if not event.startswith("data:")] == [page.url]
        text = page.inner_text("body")
        top = page.inner_text("header")
        widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
        plotted = page.locator("section:has(figure)").all()
        titles = [section.locator("h3").inner_text() for section in plotted]
        for section in plotted:
            table = section.locator("table").bounding_box()
            assert section.locator("img").bounding_box()["x"] > table["x"] + 300
    assert "Verdict: the model is not shown to work" in top  # two of its classes were swapped
    assert "Model version: 2027.1" in top
    assert file_sha256(renamed) in top
    assert nasty in text
    assert "Gate: passed" in text
    assert {"Metrics", "Accuracy against the share answered", "Calibration", "Latency"} < set(titles)
    assert "Error by layer in cnn" in titles
    assert len(widths) > len(titles)
    assert min(widths) > 100


def test_the_release_workflow_is_valid_and_its_commands_run(bundles, drawn, tmp_path):
    import subprocess

    import yaml

    from tests.support import BIN, SMALL

    workflow = ROOT / "examples/release.yml"
    subprocess.run([tool("actionlint"), workflow], check=True)
    shutil.copytree(drawn.parent, tmp_path / "photos")
    (tmp_path / "released").mkdir()
    for suffix in ("", ".seen"):
        shutil.copy(f"{bundles('edlm')}{suffix}", tmp_path / f"released/model.asd{suffix}")
    (tmp_path / "recipe.toml").write_text(
        'extends = "edlm"\nname = "edlm"\n' + "".join(f"{key} = {value}\n" for key, value in SMALL["edlm"].items())
    )
    key = subprocess.check_output([tool("openssl"), "genpkey", "-algorithm", "ed25519"], text=True)
    subprocess.run(["openssl", "pkey", "-pubout", "-out", tmp_path / "signing.pub"], input=key, text=True, check=True)
    environment = os.environ | {
        "PATH": f"{BIN}:{os.environ['PATH']}",
        "SIGNING_KEY": key,
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary"),
    }
    for step in yaml.safe_load(workflow.read_text())["jobs"]["release"]["steps"]:
        if "run" in step and step["name"] != "Install":
            script = step["run"].replace("asd-convert compare", "asd-convert compare --max-latency-ratio=100")
            subprocess.run(
                ["bash", "-e", "-c", script], check=True, cwd=tmp_path, env=environment, stdin=subprocess.DEVNULL
            )
    assert "Comparison: passed" in (tmp_path / "summary").read_text()
    assert asd_convert.inspect(tmp_path / "out/model.asd")["signed"]


@pytest.mark.parametrize("has_splits", [False, True])
def test_photos_without_a_face_are_no_commoner_among_the_evaluated_than_in_the_data(has_splits, drawn, tmp_path):
    rows = [[sample.path, sample.label, sample.subject] for sample in read_samples(drawn)]
    random = np.random.default_rng(0)
    for number in range(40):
        blotches = Image.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8))
        blotches.resize((96, 96)).save(tmp_path / f"{number}.png")
        rows.append([tmp_path / f"{number}.png", EXPRESSIONS[number % 3], f"nobody {number}"])
    tested = set(list(dict.fromkeys(row[2] for row in rows))[::5])
    with (tmp_path / "labels.csv").open("w", newline="") as stream:
        table = csv.writer(stream)
        table.writerow(["file", "label", "subject", "split"][: 3 + has_splits])
        table.writerows([*row, "test" if row[2] in tested else "train"][: 3 + has_splits] for row in rows)
    settings = {"cnn": "mobilenetv2@blocks.1", "size": 32, "augment_to": 0, "fine_tune": 0, "holdout": 0.2}
    options = asd_convert.ExportOptions(precision="fp32")
    asd_convert.build("compact", tmp_path / "labels.csv", tmp_path / "model.asd", options, settings=settings)
    photos = asd_convert.evaluate(tmp_path / "model.asd", tmp_path / "labels.csv", quick=True).photos
    assert photos.scored == 12
    assert photos.evaluated - photos.scored == pytest.approx(8, abs=4)
