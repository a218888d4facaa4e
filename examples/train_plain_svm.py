"""A colleague's training script, which knows nothing of asd-edge: python train_plain_svm.py PHOTOS OUTPUT

PHOTOS has a folder of JPEG files for each class. Import the result with:

    asd-convert import plain-svm --weights cnn=OUTPUT/cnn.safetensors --weights svm=OUTPUT/svm.skops \\
        --set centre=0.875 -o model.ckpt
"""

import json
import sys
from pathlib import Path

import safetensors.torch
import skops.io
import timm
import torch
from PIL import Image
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from timm.data.config import resolve_model_data_config
from timm.data.transforms_factory import create_transform


def main(photos: Path, output: Path) -> None:
    cnn = timm.create_model("mobilenetv2_100.ra_in1k", pretrained=True, num_classes=0).eval()
    transform = create_transform(**resolve_model_data_config(cnn))  # keeps the central 87.5%
    files = sorted(photos.glob("*/*.jpg"))
    with torch.no_grad():
        features = torch.cat([cnn(transform(Image.open(file).convert("RGB"))[None]) for file in files]).numpy()
    labels = [file.parent.name for file in files]
    svm = make_pipeline(StandardScaler(), SVC(C=10)).fit(features[::2], labels[::2])

    output.mkdir(parents=True, exist_ok=True)
    safetensors.torch.save_file(cnn.state_dict(), output / "cnn.safetensors")
    skops.io.dump(svm, output / "svm.skops")
    (output / "labels.json").write_text(json.dumps(dict(zip(map(str, files), svm.predict(features), strict=True))))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
