"""From logged answers to a served cascade of three models. The services are stand-ins on loopback.

It writes prices.csv to the current folder.

python examples/cascade.py
"""

import http.client
import http.server
import json
import threading
from pathlib import Path

import numpy as np

import cwcf_jax as cwcf

TOPICS = np.array(["billing", "delivery", "login", "refund", "returns", "warranty"])
SKILLS = {"small": 1.0, "medium": 2.5, "large": 5.0}
TIME_OUT = 2.0  # seconds
random = np.random.default_rng(0)


def logged(count: int) -> dict[str, np.ndarray]:
    """Makes up requests to a help desk, with each model's answer and its confidence in it."""
    truth, difficulty = random.integers(len(TOPICS), size=count), random.normal(size=count)
    table = {"tokens": random.integers(100, 900, count), "topic": TOPICS[truth]}
    for name, skill in SKILLS.items():
        confidence = 1 / (1 + np.exp(2 * difficulty - skill + random.normal(0, 0.5, count)))
        wrong = (truth + random.integers(1, len(TOPICS), count)) % len(TOPICS)
        table[f"{name}_answer"] = TOPICS[np.where(random.random(count) < confidence, truth, wrong)]
        table[f"{name}_confidence"] = confidence.round(3)
    return table


# An answer and its confidence come from one call, so they are one test. It is paid by the token.
Path("prices.csv").write_text("""\
feature,test,cost,per
tokens,,0,
small_answer,small,0.000001,tokens
small_confidence,small,0.000001,tokens
medium_answer,medium,0.000005,tokens
medium_confidence,medium,0.000005,tokens
large_answer,large,0.00002,tokens
large_confidence,large,0.00002,tokens
""")
run = cwcf.train(logged(3000), label="topic", costs="prices.csv", lambda_=20, steps=300)
print(run)

requests, down, finished = logged(100), set[str](), threading.Event()


class Models(http.server.BaseHTTPRequestHandler):
    """Answers GET /MODEL/REQUEST. A model that is down hangs."""

    def do_GET(self) -> None:
        _, name, number = self.path.split("/")
        if name in down:
            finished.wait()
            return
        reply = {column: requests[column][int(number)].item() for column in (f"{name}_answer", f"{name}_confidence")}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_: object) -> None:
        """Keeps each request off the terminal."""


def serve(number: int, port: int) -> cwcf.Decision:
    def call(test: str) -> dict[str, object]:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=TIME_OUT)
        try:
            connection.request("GET", f"/{test}/{number}")
            return dict(json.load(connection.getresponse()))
        except TimeoutError as error:
            raise cwcf.Unavailable from error  # It is not charged, and the policy turns to another model.
        finally:
            connection.close()

    return run.policy.classify(call, by_test=True, known={"tokens": requests["tokens"][number]})


with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Models) as server:
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        decisions = [serve(number, server.server_port) for number in range(100)]
        right = np.mean([decision.label for decision in decisions] == requests["topic"])
        share = sum(decision.cost for decision in decisions) / (run.policy.prices["large"] * requests["tokens"].sum())
        print(f"served: {right:.0%} right, at {share:.0%} of the price of asking the large model each time")

        down.add(decisions[0].tests[0])
        decision = serve(0, server.server_port)
        print(f"{decision.unavailable[0]} timed out, so {' and '.join(decision.tests)} answered: {decision.label}")
    finally:
        finished.set()
        server.shutdown()
