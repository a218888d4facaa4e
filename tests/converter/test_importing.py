import json
import pickle

import numpy as np
import pytest
import skops.io
from PIL import Image
from scipy.spatial.distance import cdist
from sklearn.decomposition import KernelPCA
from sklearn.ensemble import BaggingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC

import asd_convert
import asd_runtime
from asd_convert import DataError, GateError, UsageError, WeightsError
from asd_convert.backbones.source import load_source
from asd_convert.evidence.own_outputs import OUTPUTS_CHECK
from asd_convert.heads.svm.fusion import Fusion
from asd_convert.pictures.synthetic import sample_pixels
from tests.support import ROOT, run

SMALL = {"cnn": "timm:test_resnet", "size": 32}
# These tests are of the import itself, so the head is not distilled.
EXACT = asd_convert.ExportOptions(precision="fp32", keep_training_vectors=True)


def test_a_plain_scripts_svm_keeps_its_labels(drawn, tmp_path):
    script = ROOT / "examples/train_plain_svm.py"
    assert "import asd" not in script.read_text()
    run("python", script, drawn.parent, tmp_path)
    weights = [f"--weights=cnn={tmp_path}/cnn.safetensors", f"--weights=svm={tmp_path}/svm.skops"]
    run(
        "asd-convert", "import", "plain-svm", *weights, "--set=centre=0.875", "-o", tmp_path / "model.ckpt", "--offline"
    )
    result = asd_convert.export(
        tmp_path / "model.ckpt", drawn, tmp_path / "model.asd", asd_convert.ExportOptions(precision="fp16")
    )
    assert result.photos.fitted is None
    expected = json.loads((tmp_path / "labels.json").read_text())
    results = asd_runtime.load(result.bundle).predict_many(list(expected))
    assert np.mean([own.label == expected[own.file] for own in results]) >= 0.98


@pytest.fixture(scope="module")
def trained(drawn):
    """A small live timm model, and its features of the drawn faces."""
    import timm
    import torch

    torch.manual_seed(0)
    module = timm.create_model("test_resnet").eval()
    files = sorted(drawn.parent.glob("*/*.jpg"))
    pixels = np.stack([Image.open(file).resize((32, 32), Image.BICUBIC) for file in files])
    with torch.no_grad():
        features = module.forward_head(
            module.forward_features(torch.tensor(pixels / 127.5 - 1).float().permute(0, 3, 1, 2)), True
        )
    return module, files, features.numpy(), np.array([file.parent.name for file in files])


def labels_after_import(weights, trained, drawn, tmp_path, settings=SMALL, **options):
    checkpoint = asd_convert.import_models("plain-svm", {"cnn": trained[0], **weights}, settings=settings, **options)
    asd_convert.export(checkpoint, drawn, tmp_path / "model.asd", EXACT)
    return checkpoint, np.array(
        [result.label for result in asd_runtime.load(tmp_path / "model.asd").predict_many(trained[1])]
    )


def test_live_objects_with_a_fusion_and_numbered_classes(trained, drawn, tmp_path):
    import torch

    module, _, features, names = trained
    fusion = Fusion(features.shape[1], features.shape[1], 24, 3)
    classes, numbers = np.unique(names, return_inverse=True)
    fused = fusion.fuse(*[torch.from_numpy(features)] * 2).detach().numpy()
    scaler = MinMaxScaler().fit(fused)
    bag = BaggingClassifier(SVC(C=50), 3, max_features=0.8, random_state=0).fit(scaler.transform(fused), numbers)
    weights = {
        "vit": module,
        "svm": bag,
        "scaler": scaler,
        "fusion": {key[7:]: own for key, own in fusion.arrays().items()},
    }
    settings = SMALL | {"backbones.vit": "timm:test_resnet", "fusion": "attention"}
    checkpoint, labels = labels_after_import(weights, trained, drawn, tmp_path, settings, classes=list(classes))
    assert (labels == classes[bag.predict(scaler.transform(fused))]).mean() >= 0.98
    checkpoint.head.arrays["svm.intercepts"] = checkpoint.head.arrays["svm.intercepts"] + 0.5
    with pytest.raises(GateError, match="label agree"):  # so the gate asks the user's objects, not our copy of them
        asd_convert.export(checkpoint, drawn, tmp_path / "other.asd", EXACT)


def test_hkelm_arrays_from_a_file(trained, drawn, tmp_path):
    _, _, features, names = trained
    scaler = StandardScaler().fit(features)
    classes, numbers = np.unique(names, return_inverse=True)
    rows = scaler.transform(features).astype(np.float64)
    kernel = 0.9 * np.exp(-cdist(rows, rows, "sqeuclidean") / 50) + 0.1 * (rows @ rows.T + 1)
    weights = np.linalg.solve(kernel + 5 * np.eye(len(rows)), np.eye(3)[numbers])
    np.savez(
        tmp_path / "hkelm.npz", centres=rows, weights=weights, alpha=0.9, sigma=5, offset=1, degree=1, classes=classes
    )
    labels = labels_after_import({"hkelm": tmp_path / "hkelm.npz", "scaler": scaler}, trained, drawn, tmp_path)[1]
    assert (labels == classes[(kernel @ weights).argmax(1)]).mean() >= 0.98


def test_training_checkpoints_are_unwrapped(trained, tmp_path):
    import torch

    state = trained[0].state_dict()
    pixels = sample_pixels(32, 2)
    wrapped = {f"net.body.{key}": value for key, value in state.items()}

    def features(saved):
        torch.save(saved, tmp_path / "cnn.pth")
        return load_source("timm:test_resnet", tmp_path / "cnn.pth", size=32).features(pixels)

    expected = features(state)
    for saved in (
        {"epoch": 3, "model_state_dict": state, "optimizer": {"state": {}}},
        {"state_dict": wrapped},
        wrapped,
    ):
        assert np.array_equal(features(saved), expected)
    for saved, cause in [
        ({"last": state, "best": state}, "several models"),
        (wrapped | {"net.neck.weight": torch.ones(3)}, "layers beside the backbone"),
        ({"other.weight": torch.ones(3)}, "name the architecture"),
    ]:
        with pytest.raises(WeightsError, match=cause):
            features(saved)


def test_a_linear_probe_with_numbered_classes(trained, drawn, tmp_path):
    _, _, features, names = trained
    _, numbers = np.unique(names, return_inverse=True)
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=500)).fit(features, numbers)
    skops.io.dump(probe, tmp_path / "probe.skops")
    labels = labels_after_import({"svm": tmp_path / "probe.skops"}, trained, drawn, tmp_path)[1]
    assert (labels.astype(int) == probe.predict(features)).mean() >= 0.98
    with pytest.raises(DataError, match="--classes"):
        asd_convert.evaluate(tmp_path / "model.asd", drawn)


def test_export_is_gated_on_the_users_own_outputs(trained, drawn, tmp_path):
    module, files, features, names = trained
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=500)).fit(features, names)
    rows = [
        ",".join(map(str, [file, *scores])) for file, scores in zip(files, probe.predict_proba(features), strict=True)
    ]
    (tmp_path / "outputs.csv").write_text("\n".join([",".join(["file", *probe.classes_]), *rows[::4]]))
    options = asd_convert.ExportOptions(precision="fp32", outputs=tmp_path / "outputs.csv")
    weights = {"cnn": module, "svm": probe}
    wrong = asd_convert.import_models("plain-svm", weights, settings=SMALL | {"colours": "bgr"})
    with pytest.raises(GateError, match="Import again with --set colours=rgb,"):
        asd_convert.export(wrong, drawn, tmp_path / "model.asd", options)
    assert not (tmp_path / "model.asd").exists()
    right = asd_convert.import_models("plain-svm", weights, settings=SMALL)
    asd_convert.export(right, drawn, tmp_path / "model.asd", options)
    checks = asd_runtime.load(tmp_path / "model.asd").manifest.about.gate.checks
    assert OUTPUTS_CHECK in [check.name for check in checks]


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle was loaded",)


def test_what_is_not_supported_is_refused_by_name(trained, tmp_path):
    module, _, features, names = trained
    svm = SVC().fit(features, names)
    for name in ("model.pkl", "model.skops", "model.pt"):
        (tmp_path / name).write_bytes(pickle.dumps(Trap(), 2))
    skops.io.dump({"svm": svm, "extra": Image.new}, tmp_path / "more.skops")
    for weights, cause in [
        ({"svm": tmp_path / "model.pkl"}, "is a pickle"),
        ({"svm": tmp_path / "model.skops"}, "not a skops file"),
        ({"svm": tmp_path / "more.skops"}, "PIL.Image.new"),
        ({"svm": svm, "cnn": tmp_path / "model.pt"}, "cannot load"),
        ({"svm": make_pipeline(KernelPCA(3), SVC()).fit(features, names)}, "KernelPCA"),
        ({"svm": svm, "scaler": MinMaxScaler(clip=True).fit(features)}, "clip"),
        ({"svm": SVC().fit(features[:, :9], names)}, "does not fit the backbones"),
        ({"hkelm": {"centres": features}}, "weights, alpha"),
    ]:
        with pytest.raises(WeightsError, match=cause):
            asd_convert.import_models("plain-svm", {"cnn": module, **weights}, settings=SMALL)
    with pytest.raises(UsageError, match="3 classes"):
        asd_convert.import_models("plain-svm", {"cnn": module, "svm": svm}, settings=SMALL, classes=["a", "b"])
