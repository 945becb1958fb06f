"""The set encoder of Shim et al. (2018) as a Flax module. `models/joint.py` holds its arithmetic."""

import flax.linen as nn
import jax

from cwcf_jax.core.mlp import MLP
from cwcf_jax.models import joint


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
