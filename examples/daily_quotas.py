"""Daily quotas for each user, on a free and a paid plan.

Run it with `REDIS_URL=redis://localhost uvicorn examples.daily_quotas:app --workers 2`, and call it with
`curl -i -H 'X-Api-Key: free-key' 'localhost:8000/report?pages=10'`.
"""

import os
from typing import Annotated, NamedTuple

from fastapi import Depends, FastAPI, Header, HTTPException, Query

from token_server import Decision, Limiter, ParamFlowRule, Period
from token_server.integrations.fastapi import limit

PAGES_A_DAY = {"free": 100, "paid": 10_000}


class User(NamedTuple):
    name: str
    plan: str


USERS = {
    "free-key": User("user-1", "free"),
    "other-free-key": User("user-2", "free"),
    "paid-key": User("user-3", "paid"),
}

limiter = Limiter(
    os.environ.get("REDIS_URL"),
    rules=[
        ParamFlowRule(resource=f"pages:{plan}", param_idx=0, count=count, period=Period.DAY)
        for plan, count in PAGES_A_DAY.items()
    ],
)
app = FastAPI()


async def current_user(x_api_key: Annotated[str, Header()] = "") -> User:
    if x_api_key not in USERS:
        raise HTTPException(401, "X-Api-Key is missing or wrong")
    return USERS[x_api_key]


async def plan_quota(user: Annotated[User, Depends(current_user)]) -> str:
    return f"pages:{user.plan}"


async def user_name(user: Annotated[User, Depends(current_user)]) -> str:
    return user.name


async def pages_asked(pages: Annotated[int, Query(ge=1, le=1000)] = 1) -> int:
    return pages


daily_quota = limit(limiter, plan_quota, key=user_name, cost=pages_asked)


@app.get("/report")
async def report(quota: Annotated[Decision, Depends(daily_quota)]) -> dict[str, int | None]:
    return {"pages_left_today": quota.remaining}
