"""The OpenAPI document, made from the endpoints' signatures."""

import json
from typing import Any

from pydantic import TypeAdapter

from token_server.admin import shapes
from token_server.admin.arguments import IF_MATCH
from token_server.admin.registry import ENDPOINTS, Document, Endpoint
from token_server.node.reporter import release
from token_server.rules.schema import json_schema
from token_server.store.versions import MAX_NAMESPACE_LENGTH

Json = dict[str, Any]

_PATH_PARAMETERS = {
    "namespace": {
        "type": "string",
        "minLength": 1,
        "maxLength": MAX_NAMESPACE_LENGTH,
        "examples": ["default"],
    },
    "version": {"type": "integer", "minimum": 1, "maximum": shapes.MAX_VERSION - 1},
}
_IF_MATCH = {
    "name": "If-Match",
    "in": "header",
    "description": 'The version being changed: "0" for none yet, * for any. Only a dry run may omit it.',
    "schema": {"type": "string", "pattern": IF_MATCH, "examples": ['"7"']},
}
_OPEN = {
    "/healthz": "Answers while the process runs.",
    "/readyz": "Answers 200 while the server decides, in fallback too.",
    "/metrics": "This server's Prometheus metrics.",
}


def openapi_document() -> Json:
    rules = json_schema()
    schemas: Json = rules["$defs"] | {
        "RuleDocument": {"anyOf": rules["anyOf"]},
        "NormalForm": rules["anyOf"][0],
    }
    schemas["Error"] = _schema(shapes.Error, schemas)
    paths: dict[str, Json] = {}
    for endpoint in ENDPOINTS:
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = _operation(endpoint, schemas)
    for path, summary in _OPEN.items():
        reply = {"description": "Plain text.", "content": {"text/plain": {"schema": {"type": "string"}}}}
        operation = {"operationId": path[1:], "summary": summary, "security": [], "responses": {"200": reply}}
        paths[path] = {"get": operation}
    document = {
        "openapi": "3.1.0",
        "info": {"title": "token-server management API", "version": release()},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": schemas,
        },
    }
    moved: Json = json.loads(json.dumps(document).replace("#/$defs/", "#/components/schemas/"))
    return moved


def _operation(endpoint: Endpoint, schemas: Json) -> Json:
    hints = endpoint.hints
    reply = _named("NormalForm") if hints["return"] is Document else _schema(hints["return"], schemas)
    error = _as_json(_named("Error"))
    operation: Json = {
        "operationId": endpoint.handler.__name__,
        "summary": endpoint.handler.__doc__,
        "parameters": _parameters(endpoint, schemas),
        "responses": {
            "200": {"description": "Done.", "content": _as_json(reply)},
            **{code: {"description": text, "content": error} for code, text in _errors(endpoint).items()},
        },
    }
    if hints.keys() & {"body", "document"}:
        body = _schema(hints["body"], schemas) if "body" in hints else _named("RuleDocument")
        operation["requestBody"] = {"required": True, "content": _as_json(body)}
    return operation


def _parameters(endpoint: Endpoint, schemas: Json) -> list[Json]:
    hints = endpoint.hints
    parameters: list[Json] = [
        {"name": name, "in": "path", "required": True, "schema": schema}
        for name, schema in _PATH_PARAMETERS.items()
        if f"{{{name}}}" in endpoint.path
    ]
    if "query" in hints:
        query = _schema(hints["query"], schemas)
        for name, schema in query["properties"].items():
            # A query cannot hold null: an optional parameter is left out.
            plain = schema["anyOf"][0] if "anyOf" in schema else schema
            parameters.append(
                {
                    "name": name,
                    "in": "query",
                    "required": name in query.get("required", ()),
                    "description": schema.get("description", ""),
                    "schema": plain,
                }
            )
    if "intent" in hints:
        parameters.append(_IF_MATCH)
    return parameters


def _errors(endpoint: Endpoint) -> dict[str, str]:
    errors = {"400": "A parameter or the body is bad.", "401": "The token is missing or wrong."}
    if endpoint.writes:
        errors["403"] = "The token is read-only."
    if "intent" in endpoint.hints:
        errors["412"] = "The rules are at another version, given as `version`."
        errors["428"] = "If-Match is missing."
    errors["4XX"] = "Not found (404), edited meanwhile (409), too big (413) or bad rules (422)."
    errors["503"] = "Redis is away."
    return errors


def _schema(shape: Any, schemas: Json) -> Json:
    schema = TypeAdapter(shape).json_schema()
    schemas |= schema.pop("$defs", {})
    return schema


def _named(name: str) -> Json:
    return {"$ref": f"#/$defs/{name}"}


def _as_json(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}
