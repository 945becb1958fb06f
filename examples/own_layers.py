"""The default method with hidden layers and an optimiser of your own.

python examples/own_layers.py
cwcf train --dataset=wine --method=examples.own_layers:method
"""

import tempfile

import flax.linen as nn
import jax
import optax

import cwcf_jax as cwcf


class Gated(nn.Module):
    """Maps the summed embeddings [cases, width] to the features that the belief and the heads read."""

    @nn.compact
    def __call__(self, hidden: jax.Array) -> jax.Array:
        gate, value = (nn.Dense(hidden.shape[-1])(nn.LayerNorm()(hidden)) for _ in range(2))
        return hidden + nn.silu(gate) * value


method = cwcf.methods.Frontier(network=Gated(), optimizer=optax.adamw(5e-3, weight_decay=0.1), steps=300, width=32)

if __name__ == "__main__":
    run = cwcf.train(dataset="wine", method=method, lambda_=0.02)
    with tempfile.TemporaryDirectory() as folder:
        run.policy.save(f"{folder}/policy.npz")
        # The file holds the parameters and no code, so the method brings the network.
        policy = cwcf.Policy.load(f"{folder}/policy.npz", method=method)
    print(run, "first asks for", policy.start().question)
