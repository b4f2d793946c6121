"""The mathematics, on tensors of any device, for your own training loop as for the pipeline.

Time runs from 0 at the source to 1 at the target, the reference is dX = σ dW, and eps is σ².
docs/theory.md has the notation, and examples/bm2_by_hand.py a whole training loop.
"""

from sbridge.core.base import GaussianBase, Moments
from sbridge.core.couplings import entropic_plan, ot_pairs
from sbridge.core.drift import Drift
from sbridge.core.gaussian import (
    bridge_covariance,
    bridge_gain,
    imf_iterates,
    ipf_iterates,
    markov_projection,
)
from sbridge.core.loss import bridge_matching_loss, matching_loss
from sbridge.core.mixture import MixtureDrift, Potential
from sbridge.core.mlp import MLP, VectorDrift
from sbridge.core.paths import Interpolant
from sbridge.core.references import Reference, reference
from sbridge.core.samplers import denoise, heun, hybrid, posterior, remixed, simulate
from sbridge.core.shaped import ShapedDrift
from sbridge.core.unet import UNet
