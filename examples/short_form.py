"""A short form of a questionnaire: three scales, each with an interval, from a few of its 18 items.

python examples/short_form.py
"""

import numpy as np

import cwcf_jax as cwcf

SCALES = ["anxiety", "depression", "fatigue"]
ITEMS = 6  # of each scale

# Made-up people, whose three traits go together. An item is answered from 0 to 4, and a scale is the sum of its items.
random = np.random.default_rng(0)
traits = random.normal(size=(3000, 1)) * 0.7 + random.normal(size=(3000, len(SCALES))) * 0.7
table: dict[str, np.ndarray] = {}
for scale, trait in zip(SCALES, traits.T, strict=True):
    severities = np.linspace(-1, 1.5, ITEMS)
    answers = np.clip(np.round(2 + 1.5 * (trait[:, None] - severities) + random.normal(0, 0.6, (3000, ITEMS))), 0, 4)
    table |= {f"{scale}_{number}": column for number, column in enumerate(answers.T, 1)} | {scale: answers.sum(axis=1)}

# Without a price list each item costs 1, so λ is the gain in mean R² that one more item must bring.
# In its place, mean_budget=6 would ask for a form of six items on average.
run = cwcf.train(table, label=SCALES, lambda_=0.02, coverage=0.9, steps=300)
scores = run.chosen["test"]
print(f"{scores['mean_cost']:.1f} items on average")
for scale in SCALES:
    print(f"{scale}: R² {scores[f'r2:{scale}']:.2f}, and {scores[f'coverage:{scale}']:.0%} of the intervals hold it")

# One person fills it in. The intervals hold whenever they stop.
person, session = {name: column[0] for name, column in table.items()}, run.policy.start()
while True:
    spans = (f"{scale} {low:.0f} to {high:.0f}" for scale, (low, high) in session.interval.items())
    print(f"after {session.cost:g} items: {', '.join(spans)}")
    if session.question is None:
        break
    session.answer(person[session.question.test])
for scale, value in session.value.items():
    print(f"{scale}: {value:.1f} from the short form, and {person[scale]:g} from the whole")
