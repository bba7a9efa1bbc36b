#!/usr/bin/env python3
"""Fine-tune a pretrained ResNet-18 on folders of Fashion-MNIST images, in Tessera and in PyTorch, by one recipe.

The recipe: a new head, all weights trained, BatchNorm's statistics fixed, Adam with a cosine schedule, batches of 16, and
one validation at the end. Each side draws its own head and its own order. Tessera's time is its whole process; PyTorch's
leaves out starting Python and importing. It needs: apt install dataset-fashion-mnist
"""

import argparse
import gzip
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from PIL import Image

DATASET = Path("/usr/share/datasets/fashion-mnist")
CLASSES = ["t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot"]
BATCH = 16


def write_images(part, count, folder):
    images = np.frombuffer(
        gzip.decompress((DATASET / f"{part}-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16
    )
    labels = np.frombuffer(gzip.decompress((DATASET / f"{part}-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8)
    for index, image in enumerate(images.reshape(-1, 28, 28)[:count]):
        (folder / CLASSES[labels[index]]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / CLASSES[labels[index]] / f"{index}.png")


def prepare(folder, args):
    write_images("train", args.train, folder / "train")
    write_images("t10k", args.test, folder / "test")
    fetch = Path(__file__).resolve().parents[2] / "examples/fetch_resnet18.py"
    subprocess.run([sys.executable, fetch], cwd=folder, check=True)
    model = onnx.load(folder / "resnet18.onnx")
    for dimension in model.graph.input[0].type.tensor_type.shape.dim[2:]:
        dimension.dim_value = args.side
    onnx.save(model, folder / "model.onnx")


def run_tessera(folder, args):
    flags = f"""train model.onnx --device host --data train --validate test --validate-every 1000000 --loss cross-entropy
        --normalize imagenet --new-head --batch {BATCH} --epochs {args.epochs} --lr {args.lr} --schedule cosine
        --seed {args.seed} --log log -o mine.onnx"""
    start = time.perf_counter()
    subprocess.run([args.tessera.resolve(), *flags.split()], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - start
    return seconds, json.loads((folder / "log").read_text().splitlines()[-1])["validation_accuracy"]


def run_pytorch(folder, args):
    import torch
    from torch.utils.data import DataLoader
    from torchvision import datasets, models, transforms

    weights = onnx.load(folder / "model.onnx").graph.initializer
    start = time.perf_counter()
    torch.manual_seed(args.seed)
    model = models.resnet18().eval()
    model.load_state_dict({weight.name: torch.tensor(numpy_helper.to_array(weight)) for weight in weights})
    model.fc = torch.nn.Linear(model.fc.in_features, len(CLASSES))
    normalize = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    transform = transforms.Compose([transforms.Resize((args.side, args.side)), transforms.ToTensor(), normalize])
    train, test = (datasets.ImageFolder(folder / part, transform) for part in ("train", "test"))
    batches = DataLoader(train, BATCH, shuffle=True, drop_last=True)
    optimizer = torch.optim.Adam(model.parameters(), args.lr)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs * len(batches))
    for _ in range(args.epochs):
        for images, labels in batches:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            schedule.step()
    with torch.no_grad():
        right = sum((model(images).argmax(1) == labels).sum().item() for images, labels in DataLoader(test, BATCH))
    torch.save(model.state_dict(), folder / "mine.pt")
    return time.perf_counter() - start, right / len(test)


def main():
    runners = {"tessera": run_tessera, "pytorch": run_pytorch}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tessera", type=Path, default=Path("build/cmd/tessera"))
    parser.add_argument("--work", type=Path, default=Path("build/fine-tuning"), help="where the images are kept")
    parser.add_argument("--only", nargs="*", choices=runners, default=list(runners))
    for name, default in {"side": 64, "train": 1000, "test": 2000, "epochs": 3, "lr": 1e-3, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    args = parser.parse_args()
    folder = args.work / f"{args.side}-{args.train}-{args.test}"
    if not (folder / "model.onnx").exists():
        prepare(folder, args)
    for name in args.only:
        seconds, accuracy = runners[name](folder, args)
        print(f"{name}: {seconds:.1f} s, accuracy {accuracy:.2%}")


if __name__ == "__main__":
    main()
