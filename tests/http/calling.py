"""Call an ASGI or a WSGI application with a path exactly as given, which HTTP clients would tidy."""

import asyncio
import inspect
import io
from urllib.parse import unquote

import httpx


def scope_of(target, headers=None, peer="192.0.2.1", method="GET", root=""):
    path, _, query = target.partition("?")
    fields = {"Host": "shop.example"} | (headers or {})
    return {
        "type": "http",
        "asgi": {"version": "3.0"},
        "http_version": "1.1",
        "scheme": "http",
        "method": method,
        "root_path": root,
        "path": root + unquote(path),
        "query_string": query.encode(),
        "headers": [(name.lower().encode(), value.encode()) for name, value in fields.items()],
        "client": (peer, 4711),
    }


def environ_of(target, headers=None, peer="192.0.2.1", method="GET", root=""):
    path, _, query = target.partition("?")
    fields = {"Host": "shop.example"} | (headers or {})
    return {
        "REQUEST_METHOD": method,
        "SCRIPT_NAME": root,
        "PATH_INFO": unquote(path, "latin-1"),
        "QUERY_STRING": query,
        "REMOTE_ADDR": peer,
        "SERVER_NAME": "shop.example",
        "SERVER_PORT": "80",
        "wsgi.url_scheme": "http",
        "wsgi.input": io.BytesIO(),
        "wsgi.errors": io.StringIO(),
        **{f"HTTP_{name.upper().replace('-', '_')}": value for name, value in fields.items()},
    }


async def call_asgi(app, target, **request):
    inbox, sent = asyncio.Queue(), []
    inbox.put_nowait({"type": "http.request"})

    async def send(message):
        sent.append(message)

    await app(scope_of(target, **request), inbox.get, send)
    body = b"".join(message.get("body", b"") for message in sent)
    return httpx.Response(sent[0]["status"], headers=sent[0].get("headers"), content=body)


def call(app, target, **request):
    if inspect.iscoroutinefunction(app.__call__):
        return asyncio.run(call_asgi(app, target, **request))
    heads = []
    chunks = app(environ_of(target, **request), lambda *head: heads.append(head))
    body = b"".join(chunks)
    getattr(chunks, "close", lambda: None)()
    return httpx.Response(int(heads[-1][0][:3]), headers=heads[-1][1], content=body)


def statuses(app, *targets, **request):
    return [call(app, target, **request).status_code for target in targets]
