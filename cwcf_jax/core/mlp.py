"""Dense layers as a Flax module."""

import itertools
from collections.abc import Sequence

import flax.linen as nn
import jax

from cwcf_jax.core.networks import first_layers
from cwcf_jax.models import layers as dense


class MLP(nn.Module):
    """Dense layers between `sizes`, with ReLU between them."""

    sizes: Sequence[int]
    last_scale: float = 1.0

    def setup(self) -> None:
        scales = [1.0] * (len(self.sizes) - 2) + [self.last_scale]
        self.layers = tuple(
            self.param(str(depth), lambda key, *layer: first_layers(key, *layer)[0], shape, scale)
            for depth, (shape, scale) in enumerate(zip(itertools.pairwise(self.sizes), scales, strict=True))
        )

    def __call__(self, inputs: jax.Array) -> jax.Array:
        return dense.apply(self.layers, inputs)
