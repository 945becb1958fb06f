"""The Flax modules of `joint`. `models/joint.py` holds the arithmetic of its set encoder."""

import itertools
from collections.abc import Sequence

import flax.linen as nn
import jax

from cwcf_jax.methods.neural.networks import first_layers
from cwcf_jax.models import joint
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


class SetEncoder(nn.Module):
    """Maps each case's set of bought values to a code [cases, 2 × (width // 2)], whatever their order."""

    columns: int
    width: int

    def setup(self) -> None:
        normal, memory = nn.initializers.normal(0.5), self.width // 2
        self.identity = self.param("identity", normal, (self.columns, self.width))
        self.reading = self.param("reading", normal, (2, self.width))
        self.element = MLP((self.width, self.width, memory))
        self.lstm = MLP((2 * memory, 4 * memory))

    def __call__(self, bought: joint.Elements) -> jax.Array:
        return joint.encode(self.arrays(), bought)[0]

    def arrays(self) -> joint.Encoder:
        return joint.Encoder(self.identity, self.reading, self.element.layers, self.lstm.layers)
