"""An application with a limiter in it: each line of input is a call, and each line of output its decision."""

import json
import sys

from token_server import Limiter

with Limiter(sys.argv[1], redis_timeout_ms=float(sys.argv[2])) as limiter:
    for line in sys.stdin:
        decision = limiter.acquire(**json.loads(line))
        print(json.dumps(decision._asdict() | {"rule": None}), flush=True)
