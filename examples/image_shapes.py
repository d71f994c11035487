"""A small image model: a PNG or JPEG of one filled shape in, the shape's name out.

It learns in `setup`, from shapes that it draws itself, so there is nothing to download.

    pip install pillow
    plyfleet worker --model shapes=examples/image_shapes.py:Shapes
    python examples/image_shapes.py picture.png
"""

import io
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from broker import BadRequest, Client
from workers import Model, TensorSpec

SHAPES = ("circle", "square", "triangle")
SIDE = 16
MAX_PIXELS = 25_000_000


def draw(shape, radius=24, rotation=0, file_format="PNG"):
    image = Image.new("RGB", (64, 64), "white")
    corners = {"circle": 48, "square": 4, "triangle": 3}[shape]
    ImageDraw.Draw(image).regular_polygon((32, 32, radius), corners, rotation, fill="navy")
    file = io.BytesIO()
    image.save(file, file_format)
    return file.getvalue()


def silhouette(file):
    """Whatever differs from the corner's colour, cropped and scaled to SIDE x SIDE."""
    try:
        image = Image.open(io.BytesIO(file), formats=("PNG", "JPEG"))
        if image.width * image.height > MAX_PIXELS:
            raise BadRequest(f"image: expected at most {MAX_PIXELS:,} pixels")
        image.thumbnail((256, 256))
        pixels = np.asarray(image.convert("RGBA"), np.float32)
    except (OSError, Image.DecompressionBombError):
        raise BadRequest("image: expected a PNG or JPEG file") from None
    contrast = np.abs(pixels - pixels[0, 0]).sum(axis=2)
    mask = Image.fromarray(contrast > contrast.max() / 2).convert("L")
    return np.asarray(mask.crop(mask.getbbox()).resize((SIDE, SIDE))).ravel() / 255


class Shapes(Model):
    inputs = {"image": TensorSpec("bytes")}
    outputs = {"shape": TensorSpec("str"), "scores": TensorSpec("float32", (len(SHAPES),))}
    sample = {"image": draw("circle")}

    def setup(self):
        self.known = np.array(
            [[silhouette(draw(shape, 28, turn)) for turn in range(0, 120, 4)] for shape in SHAPES]
        )

    def predict(self, batch):
        """Each shape's score falls with the distance to its nearest known silhouette."""
        seen = np.array([silhouette(file) for file in batch["image"]])
        distances = ((seen[:, None, None] - self.known) ** 2).sum(axis=3).min(axis=2)
        odds = np.exp(-distances / 2)
        return {
            "shape": [SHAPES[best] for best in odds.argmax(axis=1)],
            "scores": odds / odds.sum(axis=1, keepdims=True),
        }


def classify(paths):
    with Client() as fleet:
        shapes = fleet.predict("shapes", [Path(path).read_bytes() for path in paths])["shape"]
    for path, shape in zip(paths, shapes, strict=True):
        print(f"{path}: {shape}")


if __name__ == "__main__":
    classify(sys.argv[1:] or sys.exit(__doc__))
