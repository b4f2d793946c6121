"""Features of a pretrained vision model, on which the realism of images is measured."""

from collections.abc import Callable

import numpy as np

from sbridge.errors import InputError

MODEL = "facebook/dinov2-small"
IMAGENET_MEAN, IMAGENET_SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SMALL, LARGE = 112, 224  # sides in pixels; enlarging small images further adds only time
BATCH = 32


def feature_map(model: str, span: tuple[float, float]) -> Callable[[np.ndarray], np.ndarray]:
    """A function from images (n, channels, height, width) to the model's pooled features (n, d).

    `model` is a name on the Hugging Face Hub or a folder, and `span` the values of black and
    white. Only safetensors weights are loaded, and none of the model's own code is run.
    """
    import torch

    try:
        from transformers import AutoModel
        from transformers.utils import logging
    except ImportError:
        raise InputError(
            "Realism needs the images extra: run `pip install '.[images]'` in sbridge's folder, "
            "or score the pixels alone with --features none."
        ) from None
    logging.disable_progress_bar()
    try:
        network = AutoModel.from_pretrained(model, use_safetensors=True, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"The model {model!r} could not be loaded: {str(error).splitlines()[0]} "
            "Give --features a model's name or folder, or none."
        ) from None
    if network.main_input_name != "pixel_values":
        raise InputError(f"{model!r} is no vision model. Give --features one such as {MODEL}.")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network.to(device).eval()
    mean, spread = (torch.tensor(v).view(3, 1, 1) for v in (IMAGENET_MEAN, IMAGENET_SPREAD))
    any_size = network.config.model_type in ("dinov2", "resnet")

    @torch.no_grad()
    def features(images: np.ndarray) -> np.ndarray:
        side = SMALL if any_size and max(images.shape[-2:]) <= SMALL else LARGE
        found = []
        for start in range(0, len(images), BATCH):
            batch = torch.tensor(images[start : start + BATCH], dtype=torch.float32)
            batch = ((batch - span[0]) / ((span[1] - span[0]) or 1)).clamp(0, 1)
            batch = batch[:, :3] if batch.shape[1] >= 3 else batch[:, :1]
            batch = torch.nn.functional.interpolate(batch, side, mode="bicubic", antialias=True)
            output = network(pixel_values=((batch - mean) / spread).to(device))
            found.append(output.pooler_output.flatten(1).cpu().numpy())
        return np.concatenate(found)

    return features
