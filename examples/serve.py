"""A policy as a stateless HTTP service on loopback. The caller keeps each case's state, and sends it back.

    pip install starlette uvicorn
    python examples/serve.py RUN --port=8000 --log=decisions.jsonl --explore=0.05

POST /cases    {"known": {...}, "prices": {...}, "stakes": 3, "budget": 50, "deadline": 2}, each key optional
POST /answers  {"state": "...", "answers": {"TSH": 6.1}, "unavailable": ["T3"]}

Both reply with `state` and `questions`, or at the end with `decision`. The state is not signed and there is no
authentication, so serve only callers that you trust.
"""

import argparse
import json
from collections.abc import Callable
from typing import Any, TextIO

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

import cwcf_jax as cwcf

MOST_BYTES = 2**20  # of a request


def service(policy: cwcf.Policy, log: TextIO | None = None, explore: float = 0.0) -> Starlette:
    def start(body: dict[str, Any]) -> cwcf.Session:
        terms = {name: body[name] for name in ("known", "prices", "stakes", "budget", "deadline") if name in body}
        return policy.start(explore=explore, **terms)

    def go_on(body: dict[str, Any]) -> cwcf.Session:
        session = policy.resume(body["state"])
        if session.decision:
            raise cwcf.CwcfError("the case has ended")
        for test in body.get("unavailable", ()):
            session.skip(test)
        for test, value in body.get("answers", {}).items():
            session.answer(value, test=test)
        return session

    def route(path: str, advance: Callable[[dict[str, Any]], cwcf.Session]) -> Route:
        async def endpoint(request: Request) -> JSONResponse:
            if not 0 < int(request.headers.get("content-length", 0)) <= MOST_BYTES:
                return JSONResponse({"error": f"the body must be JSON of at most {MOST_BYTES} bytes"}, 413)
            try:
                session = advance(await request.json())
            except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
                return JSONResponse({"error": f"{type(error).__name__}: {error}"}, 400)
            if decision := session.decision:
                if log:
                    print(decision.to_json(), file=log, flush=True)
                return JSONResponse({"decision": json.loads(decision.to_json())})
            asked = [{"test": one.test, "columns": one.columns, "price": one.price} for one in session.questions]
            return JSONResponse({"state": session.to_json(), "questions": asked})

        return Route(path, endpoint, methods=["POST"])

    return Starlette(routes=[route("/cases", start), route("/answers", go_on)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--log", type=argparse.FileType("a", encoding="utf-8"))
    parser.add_argument("--explore", type=float, default=0.0)
    options = parser.parse_args()
    uvicorn.run(
        service(cwcf.Policy.load(options.model), options.log, options.explore), host="127.0.0.1", port=options.port
    )
