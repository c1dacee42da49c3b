"""What a Redis URL may say, and that nothing said about it gives its password away."""

import contextlib
import traceback

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from token_server.store.home import RedisHome

SECRET = "31337"  # It could pass for a port or a database too.


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("redis://", "redis://localhost:6379"),
        (" REDIS://user:pw@Cache/2\n", "redis://cache:6379/2"),
        ("rediss://[::1]?password=pw&ssl_check_hostname=no", "rediss://[::1]:6379"),
        ("unix://:pw@/run/redis.sock?db=2&prefix=shop", "unix:///run/redis.sock?db=2&prefix=shop"),
        ("redis+sentinel://:pw@b:1,a/main/3?sentinel_password=pw", "redis+sentinel://a:26379,b:1/main/3"),
        ("rediss+cluster://user:pw@[::1],[::2]:7000/", "rediss+cluster://[::1]:6379,[::2]:7000"),
    ],
)
def test_the_name_is_a_url_of_the_same_place_without_the_login(url, name):
    home = RedisHome(url, 1)
    assert home.name == name
    assert RedisHome(name, 1).identity == home.identity


def test_places_that_hold_different_rules_have_different_identities():
    urls = ["redis://a", "redis://b", "redis://a/1", "redis://a?prefix=x"]
    urls += ["redis+sentinel://a/one", "redis+sentinel://a/two", "redis+sentinel://b/one"]
    assert len({RedisHome(url, 1).identity for url in urls}) == len(urls)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("localhost:6379", "must start with"),
        ("redis://host:port", "port"),
        ("redis://a..b", "host"),
        ("redis://a,b", r"redis\+cluster://"),
        ("redis://host/orders", "database number"),
        ("redis://host?db=one", "wrong type"),
        ("redis://host?prefix={a}", "braces"),
        ("redis://host?prefx=a", "option is unknown"),
        ("redis://host?ssl_ca_certs=/dev/null", "need rediss"),
        ("redis://host?sentinel_password=pw", r"need \+sentinel"),
        ("rediss://host?ssl_ca_certs=/no/such/file", "ssl_ca_certs cannot be read"),
        ("unix://redis.sock", "absolute path"),
        ("redis+sentinel://a,b", "name the master"),
        ("redis+cluster://a/1", "only database 0"),
        ("redis://:12#4@host", "%23"),
    ],
)
def test_a_bad_url_is_refused_with_its_cause(url, cause):
    with pytest.raises(ValueError, match=f"^bad Redis URL: .*{cause}.*; write it as "):
        RedisHome(url, 1)


PUNCTUATION = st.text("@/?#:[]&=,%+ \N{ACCOUNT OF}", max_size=2)


@settings(derandomize=True, max_examples=600, deadline=None)
@given(
    scheme=st.sampled_from(["redis", "rediss", "redis+sentinel", "redis+cluster", "unix", "http"]),
    user=st.sampled_from(["", "app"]),
    password=st.tuples(PUNCTUATION, PUNCTUATION, PUNCTUATION).map(SECRET.join),
    place=st.sampled_from(["host", "host:6379/0", "a,b/main", "/run/redis.sock"]),
)
def test_a_password_typed_without_escapes_is_never_shown(scheme, user, password, place):
    try:
        home = RedisHome(f"{scheme}://{user}:{password}@{place}", 1)
        shown = home.name + home.identity
    except ValueError as error:
        shown = "".join(traceback.format_exception(error, limit=0))
    assert SECRET not in shown


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.sampled_from(["redis://", "rediss://h?", "unix:///", "redis+sentinel://"]), st.text(max_size=12))
def test_any_text_is_a_url_or_a_value_error(start, rest):
    with contextlib.suppress(ValueError):
        assert RedisHome(start + rest, 1).name.isprintable()
