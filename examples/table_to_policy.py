"""From a table and a price list to a deployed policy. It writes policy.npz and report.html to the current folder.

python examples/table_to_policy.py
"""

import numpy as np

import cwcf_jax as cwcf

# Made-up patients. A DataFrame or the path of a CSV file would do as well.
random = np.random.default_rng(0)
ill = random.random(1000) < 0.4
table = {
    "age": random.integers(20, 90, 1000),
    "fever": np.where(random.random(1000) < 0.2 + 0.6 * ill, "yes", "no"),
    "marker": np.round(random.normal(10 + 4 * ill, 2), 1),
    "scan": np.round(random.normal(3 * ill, 1), 2),
    "diagnosis": np.where(ill, "ill", "well"),
}
prices = {"age": 0, "fever": 1, "marker": 15, "scan": 80}

run = cwcf.train(table, label="diagnosis", costs=prices, mean_budget=40, steps=500)
run.report("report.html")
run.policy.save("policy.npz")
print(run)

# Deployment needs NumPy only.
policy = cwcf.Policy.load("policy.npz")
patient = {"age": 61, "fever": "yes", "marker": 12.2, "scan": 2.9}
decision = policy.classify(patient.get)  # It asks only for what it buys.
print(f"{decision.label} after {', '.join(decision.tests)}, for {decision.cost:g}")
print(f"the whole table costs {policy.predict(table).cost.mean():.2f} a row")
