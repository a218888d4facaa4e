"""A classifier from a script that knows nothing of this project keeps that script's answers in INT8."""

import csv

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import asd_convert
import asd_runtime
from tests.support import ROOT, run, shared

SCRIPTS = {
    "torch": ("model.pth", {"cnn": "timm:mobilenetv2_100", "size": 96}),
    "keras": ("model.keras", {"normalise": "unit", "interpolation": "bicubic"}),
}


def compared(framework, folder):
    """The share of the script's labels that the bundle gives, the script's AUC, and the bundle's."""
    file, settings = SCRIPTS[framework]
    classes = ["neutral", "smiling"]
    checkpoint = asd_convert.import_models("classifier", {"model": folder / file}, settings=settings, classes=classes)
    asd_convert.export(
        checkpoint, shared("genki/train"), folder / "model.asd", asd_convert.ExportOptions(precision="int8")
    )
    with open(folder / "outputs.csv", newline="") as stream:
        rows = list(csv.DictReader(stream))
    results = list(asd_runtime.load(folder / "model.asd").predict_many([row["file"] for row in rows]))
    truth = ["smiling" in row["file"].split("genki")[-1] for row in rows]
    agreement = np.mean([result.label == row["label"] for result, row in zip(results, rows, strict=True)])
    own_auc = roc_auc_score(truth, [float(row["smiling"]) for row in rows])
    return agreement, own_auc, roc_auc_score(truth, [result.scores["smiling"] for result in results])


@pytest.mark.long
@pytest.mark.parametrize("framework", SCRIPTS)
def test_labels_and_auc_are_kept(framework, tmp_path):
    script = ROOT / f"examples/train_{framework}_classifier.py"
    assert "import asd" not in script.read_text()
    run("python", script, shared("genki/train"), shared("genki/test"), tmp_path)
    agreement, own_auc, auc = compared(framework, tmp_path)
    assert own_auc > 0.7, "the script's model has learnt the task"
    assert agreement >= 0.98
    assert auc == pytest.approx(own_auc, abs=0.005)
