"""What the gateway package makes of paths, addresses and request fields."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.http.helpers import by, group
from token_server import ApiGroup, ParamItem
from token_server.gateway.forwarded import ForwardedRequest
from token_server.gateway.groups import GroupMatcher
from token_server.gateway.paths import normalise, raw_readings
from token_server.gateway.proxies import TrustedProxies
from token_server.rules import pattern_set
from token_server.rules.patterns import compile_pattern


def groups_of(path, *documents):
    return GroupMatcher(map(ApiGroup.model_validate, documents)).groups_of(raw_readings(path))


@pytest.mark.parametrize(
    ("how", "pattern", "inside", "outside"),
    [
        ("ant", "/a/**", ["/a", "/a/", "/a/b/c", "/a/b%0Ac"], ["/ab", "/A/b", "/b/a"]),
        ("ant", "/a/*", ["/a/b", "/a/", "/a//b", "/a/b%2Fc"], ["/a", "/a/b/", "/a/b/c"]),
        ("ant", "/a/**/z", ["/a/z", "/a/b/c/z"], ["/a/b", "/a/bz"]),
        ("ant", "/a**", ["/ab"], ["/ab/c"]),
        ("ant", "/a", ["/a"], ["/a/b"]),
        ("ant", "/**", ["/", "/a/b"], []),
        ("ant", "/v?/{id}/x.json", ["/v1/7/x.json", "/v%C3%A9/7/x.json"], ["/v/7/x.json", "/v1/7/xxjson"]),
        ("ant", "/caf%C3%A9/(a+)/*", ["/café/(a+)/1", "/caf%c3%a9/(a+)/1"], ["/café/aa/1"]),
        ("exact", "/a/*", ["/a/*"], ["/a/b"]),
        ("exact", "/a b", ["/a%20b"], ["/a+b", "/a%20b/"]),
        ("regex", r"/u/\d+|/w/.*", ["/u/12", "/w/%0A1", "/w/%FF"], ["/u/12/x", "/x/u/12"]),
    ],
)
def test_a_pattern_matches_its_paths_and_no_others(how, pattern, inside, outside):
    matched = [path for path in inside + outside if groups_of(path, group("g", pattern, how=how))]
    assert matched == inside


@pytest.mark.parametrize("how", ["exact", "ant", "regex"])
@pytest.mark.parametrize(
    "path", ["//a", "/a/../a", "/%61", "/./a", "/../a", "/x/%2e%2E/a", "/a;v=1", "/a%0A"]
)
def test_another_spelling_of_a_path_is_in_the_same_group(how, path):
    assert groups_of(path, group("g", "/a", how=how)) == ["g"]


def test_a_path_is_decoded_once():
    assert groups_of("/%2561", group("g", "/a")) == []


def test_dots_do_not_lead_out_of_a_group_whose_router_would_not_resolve_them():
    assert groups_of("/files/../x", group("files", "/files/**")) == ["files"]


def test_a_path_is_in_each_matching_group_once():
    nested = {"apiName": "nested", "predicateItems": [{"items": [{"pattern": "/a/b"}, {"pattern": " "}]}]}
    found = groups_of("/a/b", group("twice", "/a/**", "/*/b"), group("other", "/b/**"), nested)
    assert found == ["nested", "twice"]


def test_patterns_that_would_make_a_backtracking_matcher_run_for_ever_are_answered():
    slow = [group("regex", "/(a+)+b", how="regex"), group("ant", "/**/a" * 20 + "/b", "/" + "*a" * 20 + "b")]
    assert groups_of("/" + "a" * 8000, *slow) == groups_of("/a" * 4000, *slow) == []


def test_a_path_past_the_limit_is_refused():
    with pytest.raises(ValueError, match="over 8192 characters"):
        groups_of("/" + "a" * 8192, group("g", "/b"))


def test_a_pattern_too_large_to_compile_leaves_the_others_working(monkeypatch, caplog):
    monkeypatch.setattr(pattern_set, "MAX_PATTERN_BYTES", 100_000)
    documents = [group("huge", "/" + "*a?" * 2700), *(group(f"g{n}", f"/**/s{n}/*") for n in range(9))]
    assert groups_of("/x/s0/y", *documents) == ["g0"]
    assert groups_of("/x/s8/y", *documents) == ["g8"]
    assert "is too large, and matches nothing" in caplog.text


REGEXES = [
    ".*",
    "/A.*",
    "(?i)/ab.*",
    "/İ+",
    "/ẞ|/K.",
    "(?i)/k",
    "/.*Σ",
    "/[aA]/?",
    r"\Q/a.",
    r"\Q/\E\\Q",
    "^/a$",
]


@given(st.text("/aAbİiẞßKk\u212aΣς.\\Q", max_size=3), st.sets(st.sampled_from(REGEXES), min_size=1))
def test_groups_match_together_as_their_patterns_do_alone(rest, regexes):
    matcher = GroupMatcher(ApiGroup.model_validate(group(each, each, how="regex")) for each in regexes)
    alone = sorted(each for each in regexes if compile_pattern(each).fullmatch("/" + rest))
    assert matcher.groups_of(["/" + rest]) == alone


@given(st.text("/.a%2Fe;\n", max_size=20))
def test_any_path_has_a_normal_reading(path):
    normal = normalise(path)
    assert normalise(normal) == normal
    assert not {"", ".", ".."} & set(normal.split("/")[1:-1])
    assert raw_readings(path)[0].startswith("/")


@pytest.mark.parametrize(
    ("peer", "forwarded_for", "client"),
    [
        ("192.0.2.1", [b"198.51.100.7"], "192.0.2.1"),
        ("10.0.0.1", [], "10.0.0.1"),
        ("10.0.0.1", [b"203.0.113.9, 198.51.100.7, 10.0.0.2"], "198.51.100.7"),
        ("10.0.0.1", [b"203.0.113.9", b"198.51.100.7"], "198.51.100.7"),
        ("::ffff:10.0.0.1", [b"198.51.100.7:4711"], "198.51.100.7"),
        ("10.0.0.1", [b"[2001:DB8:0::1]:4711"], "2001:db8::1"),
        ("10.0.0.1", [b"::ffff:198.51.100.7"], "198.51.100.7"),
        ("10.0.0.1", [b"198.51.100.7, \xff junk"], "unknown"),
        ("", [b"198.51.100.7"], "198.51.100.7"),
    ],
)
def test_the_client_is_the_nearest_hop_that_is_not_trusted(peer, forwarded_for, client):
    assert TrustedProxies(["10.0.0.0/8, 127.0.0.1"]).client_of(peer, forwarded_for) == client


def test_a_bad_network_is_named():
    with pytest.raises(ValueError, match="'proxy' is neither"):
        TrustedProxies("10.0.0.1,proxy")


@pytest.mark.parametrize(
    ("item", "query", "headers", "values"),
    [
        (by("header", "X-Key"), "", [("x-KEY", " a ")], ["a"]),
        (by("header", "X-Key"), "", [], [""]),
        (by("header", "X-Key"), "", [("X-Key", "a"), ("X-Key", "b"), ("X-Key", "a")], ["a", "b"]),
        (by("header", "K", pattern="ab"), "", [], []),
        (by("url-param", "k"), "%6b=%61+b&K=c", [], ["a b"]),
        (by("url-param", "k"), "k=%FF&k=%FE", [], ["\ufffd"]),
        (by("url-param", "k", pattern="ab"), "k=ab&k=abc", [], ["ab"]),
        (by("url-param", "k", pattern="ab", matchStrategy="prefix"), "k=abc&k=cab", [], ["abc"]),
        (by("url-param", "k", pattern="ab", matchStrategy="contains"), "k=cabc&k=ba", [], ["cabc"]),
        (by("url-param", "k", pattern="a.+", matchStrategy="regex"), "k=a%0A&k=ba1", [], ["a\n"]),
        (by("cookie", "id"), "", [("Cookie", 'x; xid=1;id = "\\141"'), ("Cookie", "id=b=")], ["a", "b="]),
        (by("cookie", "id"), "", [("Cookie", "id=%61")], ["%61", "a"]),
        (by("host"), "", [("Host", "Shop.EXAMPLE.:81")], ["shop.example"]),
        (by("host"), "", [("Host", "check"), ("X-Forwarded-Host", "[::1]:81")], ["[::1]"]),
        (by("header", "host"), "", [("Host", "A.example")], ["a.example"]),
        (by("host", pattern="A.example"), "", [("Host", "a.EXAMPLE:81")], ["a.example"]),
        (by("host", pattern="a.example:81"), "", [("Host", "a.example:81")], ["a.example"]),
        (by("host", pattern="a.example:81"), "", [("Host", "a.example:82")], []),
        (by("host", pattern=r"A\D+", matchStrategy="regex"), "", [("Host", "a.example")], ["a.example"]),
    ],
)
def test_a_request_is_counted_under_the_values_that_an_application_would_read(item, query, headers, values):
    raw = [(name.encode(), value.encode()) for name, value in [("X-Forwarded-Uri", f"/?{query}"), *headers]]
    request = ForwardedRequest.from_headers(raw, "127.0.0.1", TrustedProxies())
    assert [value.decode() for value in request.values_of(ParamItem.model_validate(item))] == values


@pytest.mark.parametrize("padding", [b"\xa0", b"\x85\xa0", "\N{EM SPACE}".encode()])
def test_spaces_that_a_framework_strips_from_a_cookie_make_no_new_counter(padding):
    cookie = b"%bid=%ba%b" % (padding, padding, padding)
    request = ForwardedRequest(b"/", [(b"Cookie", cookie)], "127.0.0.1", TrustedProxies())
    assert request.values_of(ParamItem.model_validate(by("cookie", "id"))) == [b"a"]


@pytest.mark.parametrize("pattern", ["/login", "/api/login"])
def test_dots_after_an_empty_segment_are_read_both_ways(pattern):
    assert groups_of("/api//../login", group("login", pattern, how="exact")) == ["login"]
