"""A colleague's script, which knows nothing of asd-edge: python train_torch_classifier.py TRAIN TEST OUTPUT

TRAIN and TEST have a folder of photos for each class. It fine-tunes MobileNetV2, and saves its outputs for TEST.
Import the result with:

    asd-convert import classifier --weights model=OUTPUT/model.pth --set cnn=timm:mobilenetv2_100 --set size=96 \\
        --classes neutral smiling -o model.ckpt
    asd-convert export model.ckpt --data TRAIN --outputs OUTPUT/outputs.csv -o model.asd
"""

import csv
import sys
from pathlib import Path

import timm
import torch
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

EPOCHS = 3
PREPARE = transforms.Compose(
    [
        transforms.Resize((96, 96)),
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
)


def main(train: Path, test: Path, output: Path) -> None:
    torch.manual_seed(0)
    photos = ImageFolder(train, transforms.Compose([transforms.RandomHorizontalFlip(), PREPARE]))
    batches = DataLoader(photos, 32, shuffle=True, drop_last=True)
    model = timm.create_model("mobilenetv2_100.ra_in1k", pretrained=True, num_classes=len(photos.classes))
    model.classifier = torch.nn.Linear(1280, len(photos.classes))  # timm's own starts too large for few classes
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=EPOCHS * len(batches))
    for _ in range(EPOCHS):
        for pictures, labels in batches:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(pictures), labels).backward()
            optimizer.step()
            schedule.step()

    output.mkdir(parents=True, exist_ok=True)
    torch.save(model.eval().state_dict(), output / "model.pth")
    held_out = ImageFolder(test.resolve(), PREPARE)
    with torch.no_grad():
        scores = torch.cat([model(pictures).softmax(1) for pictures, _ in DataLoader(held_out, 32)])
    with open(output / "outputs.csv", "w", newline="") as stream:
        table = csv.writer(stream)
        table.writerow(["file", "label", *photos.classes])
        for (file, _), row in zip(held_out.samples, scores, strict=True):
            table.writerow([file, photos.classes[row.argmax()], *row.tolist()])


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
