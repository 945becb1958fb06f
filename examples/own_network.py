"""The paper's agent with a Q-network of your own.

python examples/own_network.py
cwcf train --dataset=wine --method=examples.own_network:agent
"""

import tempfile

import flax.linen as nn
import jax

import cwcf_jax as cwcf


class Residual(nn.Module):
    """Maps features [cases, observation_size] to one value for each class and each test."""

    actions: int
    width: int = 32

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        hidden = nn.Dense(self.width)(features)
        hidden += nn.Dense(self.width)(nn.gelu(nn.LayerNorm()(hidden)))
        return nn.Dense(self.actions, kernel_init=nn.initializers.zeros)(nn.gelu(hidden))


# The agent calls `Residual(actions)` once it knows the task.
agent = cwcf.methods.Retrace(network=Residual, steps=600, environments=128, batch_steps=512, memory_episodes=2000)

if __name__ == "__main__":
    run = cwcf.train(dataset="wine", method=agent, lambda_=0.02)
    with tempfile.TemporaryDirectory() as folder:
        run.policy.save(f"{folder}/policy.npz")
        # The file holds the parameters and no code, so the method brings the network.
        policy = cwcf.Policy.load(f"{folder}/policy.npz", method=agent)
    print(run, "first asks for", policy.start().question)
