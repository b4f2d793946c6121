"""Turn handwritten digits 0-4 into digits 5-9 on a private Ray, and draw their paths.

The digits are the UCI set that scikit-learn ships. Running this again resumes the same fit.
"""

import logging
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import sbridge

RUN, PICTURE = Path("runs/demo"), Path("runs/demo.png")
SHOWN, TIMES = 15, (0, 0.25, 0.5, 0.75, 1)


def main():
    logging.basicConfig(format="%(message)s")
    logging.getLogger("sbridge").setLevel(logging.INFO)
    pixels, labels = load_digits(return_X_y=True)
    unseen = np.concatenate([np.flatnonzero(labels == digit)[: SHOWN // 5] for digit in range(5)])
    source, target = pixels[np.setdiff1d(np.flatnonzero(labels < 5), unseen)], pixels[labels >= 5]

    settings = {"network.width": 256, "train.steps": 50}
    bridge = sbridge.fit(source, target, run=RUN, ray="local", rounds=20, set=settings)
    draw(bridge.translate(pixels[unseen], time=TIMES)).savefig(PICTURE, dpi=110)

    print(f"Wrote {PICTURE}. Next: sbridge status {RUN}, sbridge report {RUN}, or mlflow ui.")


def draw(paths):
    figure = Figure((9, 3.5), layout="constrained")
    figure.suptitle("Unseen digits 0-4 cross the learned bridge to 5-9. No pairs were given.")
    for t, row, panels in zip(TIMES, paths, figure.subplots(len(TIMES), SHOWN), strict=True):
        for digit, panel in zip(row, panels, strict=True):
            panel.imshow(
                digit.reshape(8, 8), cmap="Greys", vmin=1, vmax=15, interpolation="hanning"
            )
            panel.set(xticks=[], yticks=[], frame_on=False)
        panels[0].set_ylabel(f"t = {t:g}", rotation=0, ha="right", va="center")
    return figure


if __name__ == "__main__":
    main()
