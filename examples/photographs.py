"""Learn to remove noise from crops of three photographs, then restore a fourth one whole.

    pip install scikit-image
    python examples/photographs.py

The photographs ship with scikit-image. The astronaut (NASA) and the rocket (SpaceX) are in the
public domain; the coffee (Rachel Michetti) and the cat (Stefan van der Walt) are CC0.
"""

from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

import sbridge

ROOT = Path("runs/photographs")
NOISE = 30  # of 255

rng = np.random.default_rng(0)


def save(folder: str, name: str, pixels: np.ndarray, noise: float = 0) -> None:
    (ROOT / folder).mkdir(parents=True, exist_ok=True)
    levels = np.rint(rng.normal(pixels, noise).clip(0, 255)).astype(np.uint8)
    Image.fromarray(levels).save(ROOT / folder / f"{name}.png")


for name in ("astronaut", "coffee", "rocket"):
    save("clean", name, getattr(data, name)())
    save("noisy", name, getattr(data, name)(), NOISE)
save("new", "cat", data.chelsea(), NOISE)

bridge = sbridge.fit(ROOT / "noisy", ROOT / "clean", paired=True, crop=32, run=ROOT / "run")
(restored,) = bridge.translate(ROOT / "new")
restored = np.rint((restored.clip(-1, 1).transpose(1, 2, 0) + 1) * 127.5).astype(np.uint8)
shown = np.hstack([Image.open(ROOT / "new/cat.png"), restored, data.chelsea()])
Image.fromarray(shown).save(ROOT / "photographs.jpg", quality=92, subsampling=0)
print(f"Wrote {ROOT / 'photographs.jpg'}: the input, the result and the truth.")
