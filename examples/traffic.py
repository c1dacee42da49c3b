"""Demo traffic for examples/rules.json, so that the console has something to show. Stop it with Ctrl-C."""

import contextlib
import math
import os
import random
import time

import httpx

URL = os.environ.get("DECISIONS_URL", "http://127.0.0.1:18731")
USERS = ["support-desk", *(f"user-{number}" for number in range(200))]


def calls_of_a_second() -> list[dict[str, object]]:
    """Searches swell and ebb within their limit. Orders, and the keenest users' logins, pass theirs."""
    searches = round(60 + 40 * math.sin(time.time() / 15))
    users = random.choices(USERS, weights=[1 / rank for rank in range(1, len(USERS) + 1)], k=4)
    return [
        *[{"resource": "search", "count": 8}] * searches,
        *[{"resource": "orders"}] * random.randint(0, 2),
        *({"resource": "login", "args": [user]} for user in users),
    ]


with httpx.Client(base_url=URL, trust_env=False) as client, contextlib.suppress(KeyboardInterrupt):
    while True:
        calls = calls_of_a_second()
        for call in calls:
            with contextlib.suppress(httpx.TransportError):  # A server may be starting, or gone.
                client.post("/v1/namespaces/default/acquire", json=call)
            time.sleep(1 / len(calls))
