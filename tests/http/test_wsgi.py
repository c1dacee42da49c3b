"""What is particular to WSGI: the life of a response's iterable, and Flask's converters."""

import flask
import pytest
from werkzeug.middleware.proxy_fix import ProxyFix
from werkzeug.routing import BaseConverter

from tests.http.calling import call, environ_of, statuses
from tests.http.helpers import breaker, hourly, one_at_a_time
from token_server.integrations.wsgi import LimiterMiddleware


def streaming(environ, start_response):
    start_response("200 OK", [("Content-Length", "11")] if environ["QUERY_STRING"] == "sized" else [])
    yield b"first"
    if environ["QUERY_STRING"] == "fail":
        raise RuntimeError("halfway")
    yield b"second"


@pytest.mark.parametrize("ending", ["read", "sized", "closed", "dropped"])
def test_a_stream_holds_its_slot_until_it_ends(make_limiter, ending):
    app = LimiterMiddleware(streaming, make_limiter({"flow": [one_at_a_time("/feed")]}))
    response = app(environ_of(f"/feed?{ending}"), lambda *_: None)
    chunks = iter(response)
    assert next(chunks) == b"first"
    assert statuses(app, "/feed") == [429]
    if ending == "read":
        assert list(chunks) == [b"second"]
    elif ending == "sized":
        assert next(chunks) == b"second"
    elif ending == "closed":
        response.close()
    else:
        del response, chunks
    assert statuses(app, "/feed") == [200]


def test_an_error_halfway_through_a_stream_counts_for_a_breaker(make_limiter):
    app = LimiterMiddleware(streaming, make_limiter({"degrade": [breaker("/feed", errors=1)]}))
    with pytest.raises(RuntimeError, match="halfway"):
        call(app, "/feed?fail")
    assert statuses(app, "/feed") == [503]


def test_the_applications_own_response_is_closed(make_limiter):
    app, closed = flask.Flask(__name__), []

    @app.get("/a")
    def view():
        response = flask.Response("fine")
        response.call_on_close(lambda: closed.append(True))
        return response

    call(LimiterMiddleware(app, make_limiter({"flow": [one_at_a_time("/a")]})), "/a")
    assert closed == [True]


def test_flask_is_found_under_other_middleware_and_its_converters_have_their_context(make_limiter):
    class Record(BaseConverter):
        def to_python(self, value):
            return flask.current_app.name + flask.request.host + value

    app = flask.Flask(__name__)
    app.url_map.converters["record"] = Record
    app.get("/records/<record:id>")(lambda id: id)
    limiter = make_limiter({"gw-flow": [hourly("/records/{id}", 1)]})
    app.wsgi_app = LimiterMiddleware(
        ProxyFix(app.wsgi_app), limiter, on_blocked=lambda *_: flask.Response("", 418)
    )
    assert statuses(app, "/records/1", "/records/2") == [200, 418]
