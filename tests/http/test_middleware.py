"""What both middlewares do, in every framework."""

import pytest

from tests.http import apps
from tests.http.calling import call, statuses
from tests.http.helpers import breaker, by, group, hourly, one_at_a_time
from token_server.integrations.asgi import Response

POOL = {"gw-api-group": [group("pool", "/pool/**", "/users/**")]}


@pytest.fixture(params=["fastapi", "starlette", "flask", "django_wsgi", "django_asgi"])
def make_app(request, make_limiter):
    return lambda rules, **options: getattr(apps, f"{request.param}_app")(make_limiter(rules), **options)


def query_of(raw):
    return raw.get("QUERY_STRING") or raw.get("query_string", b"").decode()


def test_the_route_is_the_template(make_app):
    app = make_app({"gw-flow": [hourly("/users/{id}", 2), hourly("/shops/{name}/items", 1)]})
    assert statuses(app, "/users/1", "/users/2", "/users/3", "/%75sers/4") == [200, 200, 429, 429]
    assert statuses(app, "/users/me", "/users/nobody") == [200, 404]
    assert statuses(app, "/shops/a/items", "/shops/b/items") == [200, 429]
    assert statuses(app, "/users/1", method="HEAD") == [429]


def test_a_route_and_its_group_are_charged_together_or_not_at_all(make_app):
    app = make_app(POOL | {"gw-flow": [hourly("pool", 10), hourly("/users/{id}", 3)]})
    assert statuses(app, *["/users/1"] * 10) == [200] * 3 + [429] * 7
    assert statuses(app, *["/pool/x"] * 10) == [200] * 7 + [429] * 3


def test_a_refusal_says_when_to_come_back(make_app, clock):
    app = make_app({"flow": [{"resource": "/users/me", "count": 1, "durationInSec": 60}]})
    call(app, "/users/me")
    refused = call(app, "/users/me")
    assert refused.headers["Content-Type"] == "application/problem+json"
    assert refused.headers["Retry-After"] == "60"
    assert refused.headers["RateLimit"] == '"/users/me";r=0;t=60'
    assert refused.headers["RateLimit-Policy"] == '"/users/me";q=1'
    assert refused.json().items() >= {"status": 429, "reason": "over_limit", "rule": "/users/me"}.items()
    clock.advance(60)
    assert statuses(app, "/users/me") == [200]


def test_a_rule_name_stays_text(make_app):
    name = 'é"\r\nSet-Cookie: a=\\<b>'
    app = make_app({"gw-api-group": [group(name, "/**")], "gw-flow": [hourly(name, 0)]})
    refused = call(app, "/users/me")
    assert refused.headers["RateLimit"].startswith('"%C3%A9%22%0D%0ASet-Cookie: a=%5C<b>";r=0')
    assert refused.json()["rule"] == name


def test_other_spellings_of_a_path_do_not_dodge_its_group(make_app):
    app = make_app(POOL | {"gw-flow": [hourly("pool", 0)]})
    assert set(statuses(app, "//pool/a", "/x/../pool/a", "/%70ool/a", "/pool/../a")) == {429}
    assert statuses(app, "/shops/a/items") == [200]


def test_an_application_mounted_under_a_prefix_keeps_its_routes_and_groups(make_app):
    groups = [group("inner", "/pool/**"), group("outer", "/v2/shops/**")]
    rules = [hourly(name, 1) for name in ("inner", "outer", "/users/{id}")]
    app = make_app({"gw-api-group": groups, "gw-flow": rules})
    for path in ("/pool/a", "/shops/a/items", "/users/1"):
        assert statuses(app, path, path, root="/v2") == [200, 429]


@pytest.mark.parametrize(
    ("item", "first", "same", "other"),
    [
        (by("header", "X-Key"), {"x-key": "a"}, {"X-KEY": "a"}, {"X-Key": "A"}),
        (by("header", "X-Key"), {}, {}, {"X-Key": "a"}),
        (by("host"), {"Host": "a.example"}, {"Host": "A.Example:81"}, {"Host": "b.example"}),
        (by("cookie", "id"), {"Cookie": "id=1"}, {"Cookie": 'x=2; id="1"'}, {"Cookie": "id=2"}),
    ],
)
def test_each_value_has_its_own_count(make_app, item, first, same, other):
    app = make_app({"gw-flow": [hourly("/users/me", 1, paramItem=item)]})
    answers = [call(app, "/users/me", headers=each) for each in (first, same, other)]
    assert [answer.status_code for answer in answers] == [200, 429, 200]


def test_repeating_a_parameter_does_not_dodge_its_limit(make_app):
    app = make_app({"gw-flow": [hourly("/users/me", 1, paramItem=by("url-param", "k"))]})
    queries = ("k=a", "k=b&k=a", "k=a&k=c", "k=b", "&".join(f"k={n}" for n in range(101)))
    assert statuses(app, *(f"/users/me?{query}" for query in queries)) == [200, 429, 429, 200, 400]
    assert statuses(app, "/users/me?" + "a&" * 1000) == [400]


@pytest.mark.parametrize(("trusted", "second"), [((), 429), (["10.0.0.0/8"], 429), (["127.0.0.1"], 200)])
def test_forwarded_for_counts_only_from_a_trusted_proxy(make_app, trusted, second):
    app = make_app({"gw-flow": [hourly("/users/me", 1, paramItem=by("client-ip"))]}, trusted_proxies=trusted)
    chains = ("198.51.100.1", "198.51.100.2", "203.0.113.9, 198.51.100.1")
    answers = [call(app, "/users/me", peer="127.0.0.1", headers={"X-Forwarded-For": each}) for each in chains]
    assert [answer.status_code for answer in answers] == [200, second, 429]


def test_a_breaker_opens_on_5xx_and_closes_after_recovery(make_app, clock):
    app = make_app({"degrade": [breaker("/users/me")]})
    assert statuses(app, *["/users/me?status=404"] * 3) == [404] * 3
    assert statuses(app, *["/users/me?status=502"] * 2) == [502] * 2
    refused = call(app, "/users/me")
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "10")
    clock.advance(10)
    assert statuses(app, "/users/me", "/users/me") == [200, 200]


def test_an_authority_rule_answers_403_and_shows_no_list(make_app):
    app = make_app({"authority": [{"resource": "/users/me", "limitApp": "billing"}]}, origin=query_of)
    assert statuses(app, "/users/me?billing", "/users/me?ads", "/users/me") == [200, 403, 403]
    assert "billing" not in call(app, "/users/me").text


def test_a_system_rule_answers_503_on_any_path(make_app):
    app = make_app({"system": [{"qps": 2}]})
    assert statuses(app, "/users/me", "/nowhere", "/users/1") == [200, 404, 503]
    assert call(app, "/users/1").headers["Retry-After"] == "1"


def test_a_slot_is_free_again_after_its_response(make_app):
    app = make_app({"gw-flow": [one_at_a_time("/users/me")]})
    assert statuses(app, "/users/me", "/users/me?status=500", "/users/me") == [200, 500, 200]


def test_a_burst_passes_at_once_and_a_paced_request_waits(make_app, clock):
    paced = {"resource": "/users/me", "count": 4, "controlBehavior": "pace", "maxQueueingTimeoutMs": 300}
    app, began = make_app({"gw-flow": [paced, hourly("/users/{id}", 1, burst=2)]}), clock.now()
    assert statuses(app, *["/users/1"] * 4) == [200, 200, 200, 429]
    assert statuses(app, *["/users/me"] * 3) == [200] * 3
    assert clock.now() - began == pytest.approx(0.5, abs=0.01)


def test_the_route_and_the_refusal_can_be_replaced(make_app):
    def busy(_, decision):
        return Response(418, [("X-Reason", decision.reason)], b"busy")

    app = make_app({"gw-flow": [hourly("mine", 0), hourly("/users/me", 0)]}, route=query_of, on_blocked=busy)
    refused = call(app, "/users/me?mine")
    assert (refused.status_code, refused.headers["X-Reason"], refused.text) == (418, "over_limit", "busy")
    assert statuses(app, "/users/me") == [200]


@pytest.mark.parametrize(
    ("framework", "name", "paths"),
    [
        ("fastapi", "/users/{id:int}", ["/users/1", "/users/2"]),
        ("flask", "/users/<int:id>", ["/users/1", "//users/2"]),
        ("django_wsgi", "users/<int:id>", ["/users/1", "/users/2"]),
        ("django_wsgi", "/years/{year}.json", ["/years/2001.json", "/years/2002.json"]),
        ("django_wsgi", "/news/{slug}", ["/fr/news/a", "/de/news/b"]),
    ],
)
def test_templates_in_a_frameworks_own_style_are_matched(make_limiter, framework, name, paths):
    app = getattr(apps, f"{framework}_app")(make_limiter({"gw-flow": [hourly(name, 1)]}))
    assert statuses(app, *paths) == [200, 429]


def test_the_mode_chooses_between_a_route_and_a_group_of_one_name(make_limiter):
    rules = [hourly("/users/me", 1, resourceMode="route"), hourly("/users/me", 2, resourceMode="api-group")]
    app = apps.flask_app(make_limiter({"gw-api-group": [group("/users/me", "/pool/**")], "gw-flow": rules}))
    assert statuses(app, *["/pool/a"] * 3, *["/users/me"] * 2) == [200, 200, 429, 200, 429]


def test_a_route_in_the_group_of_its_own_name_is_charged_once(make_limiter):
    rules = {"gw-api-group": [group("/users/me", "/users/**")], "gw-flow": [hourly("/users/me", 2)]}
    assert statuses(apps.flask_app(make_limiter(rules)), *["/users/me"] * 3) == [200, 200, 429]


def test_an_origin_that_is_not_text_is_an_error_and_no_pass(make_app):
    app = make_app({}, origin=lambda _: b"crawler")
    with pytest.raises(TypeError, match="origin must return text"):
        call(app, "/users/1")


def test_a_refusals_headers_may_be_a_dict(make_app):
    answer = Response(429, {"Retry-After": "7"})
    app = make_app({"gw-flow": [hourly("/users/{id}", 0)]}, on_blocked=lambda *_: answer)
    assert call(app, "/users/1").headers["Retry-After"] == "7"
