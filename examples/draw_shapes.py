#!/usr/bin/env python3
"""Draw a small set of images to fine-tune on: FOLDER/train and FOLDER/test, each with a subfolder for each shape."""

import random
import sys
from collections.abc import Callable
from pathlib import Path

SHAPES: dict[str, Callable[[float, float], bool]] = {
    "cross": lambda x, y: min(abs(x), abs(y)) < 0.25 and max(abs(x), abs(y)) < 1,
    "ring": lambda x, y: 0.4 < x * x + y * y < 1,
    "triangle": lambda x, y: 2 * abs(x) - 1 < y < 1,
}


def draw(covers: Callable[[float, float], bool]) -> bytes:
    side = random.randint(64, 96)
    radius, left, top = (side * random.uniform(*shares) for shares in [(0.25, 0.35), (0.4, 0.6), (0.4, 0.6)])
    ink, paper = (bytes(random.randint(low, low + 100) for _ in "rgb") for low in (0, 155))
    pixels = (
        ink if covers((x - left) / radius, (y - top) / radius) else paper for y in range(side) for x in range(side)
    )
    return f"P6 {side} {side} 255\n".encode() + b"".join(pixels)


random.seed(0)
for part, count in [("train", 16), ("test", 5)]:
    for name, covers in SHAPES.items():
        folder = Path(sys.argv[1], part, name)
        folder.mkdir(parents=True, exist_ok=True)
        for index in range(count):
            (folder / f"{index}.ppm").write_bytes(draw(covers))
