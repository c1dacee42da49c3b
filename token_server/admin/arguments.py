"""Turn a request into the arguments that its endpoint names, or refuse it."""

import re
from typing import Any
from urllib.parse import unquote

from pydantic import ValidationError
from starlette.requests import Request

from token_server.admin.access import Role
from token_server.admin.editor import Intent
from token_server.admin.errors import Refusal
from token_server.admin.registry import Endpoint
from token_server.admin.shapes import Notes
from token_server.rules.bounds import MAX_BYTES
from token_server.rules.errors import Fault
from token_server.store.versions import check_namespace

MAX_JSON_BYTES = 2**20
IF_MATCH = r'^(\*|(?:W/)?"?([0-9]{1,15})"?)$'  # A proxy that compresses replies makes their ETag weak.


async def arguments_for(endpoint: Endpoint, request: Request, role: Role) -> dict[str, Any]:
    hints = endpoint.hints
    found: dict[str, Any] = {"role": role}
    if "namespace" in request.path_params:
        found["namespace"] = _namespace(request.path_params["namespace"])
    if "version" in request.path_params:
        found["version"] = _version(request.path_params["version"])
    try:
        if "query" in hints:
            found["query"] = hints["query"].model_validate(dict(request.query_params))
        dry_run = getattr(found.get("query"), "dry_run", False)
        if endpoint.writes and not dry_run and role is not Role.ADMIN:
            raise Refusal(403, "this token is read-only; use the admin token")
        if "intent" in hints:
            found["intent"] = _intent(request, found["namespace"], found["query"], dry_run)
        if "document" in hints:
            found["document"] = await _body(request, MAX_BYTES)
        if "body" in hints:
            found["body"] = hints["body"].model_validate_json(await _body(request, MAX_JSON_BYTES))
    except ValidationError as error:
        faults = [
            Fault(each["msg"], field=".".join(map(str, each["loc"])) or "body") for each in error.errors()
        ]
        raise Refusal(400, faults) from None
    return {name: value for name, value in found.items() if name in hints}


def _namespace(quoted: str) -> str:
    try:
        return check_namespace(unquote(quoted, errors="surrogateescape"))
    except ValueError as error:
        raise Refusal(400, [Fault(str(error).removeprefix("namespace "), field="namespace")]) from None


def _version(text: str) -> int:
    if not re.fullmatch("[0-9]{1,15}", text):
        raise Refusal(400, [Fault("must be a version's number", field="version")])
    return int(text)


def _intent(request: Request, namespace: str, notes: Notes, dry_run: bool) -> Intent:
    client = request.client.host if request.client else "an unknown address"
    author = notes.author.strip() or f"API client at {client}"
    return Intent(namespace, _if_version(request, dry_run), dry_run, author, notes.message)


def _if_version(request: Request, dry_run: bool) -> int | None:
    if (header := request.headers.get("if-match", "*" if dry_run else None)) is None:
        message = 'is required: give the version that you are changing, as in its ETag ("0" for no rules yet)'
        raise Refusal(428, [Fault(message, field="If-Match")])
    if not (match := re.match(IF_MATCH, header)):
        raise Refusal(400, [Fault('must be one version, such as "7", or *', field="If-Match")])
    return int(match[2]) if match[2] else None


async def _body(request: Request, most: int) -> bytes:
    too_big = Refusal(413, [Fault(f"is larger than {most // 2**20} MiB", field="body")])
    if int(request.headers.get("content-length", 0)) > most:
        raise too_big
    chunks, size = [], 0
    async for chunk in request.stream():
        if (size := size + len(chunk)) > most:
            raise too_big
        chunks.append(chunk)
    return b"".join(chunks)
