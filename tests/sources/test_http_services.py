import threading

import pytest

from tests.sources import stand_ins
from tests.sources.contract import ServiceContract, url_of
from tests.sources.following import document


class TestStandIns(ServiceContract):
    @pytest.fixture(params=["Web", "Consul", "Nacos2", "Nacos3", "Apollo", "SpringConfig"])
    def home(self, request):
        with getattr(stand_ins, request.param)() as home:
            yield home


@pytest.mark.parametrize("service", [stand_ins.Consul, stand_ins.Nacos2, stand_ins.Apollo])
def test_a_quiet_watch_makes_no_requests(follow, service):
    with service() as home:
        home.put(document(orders=1))
        follow(url_of(home)).wait_for(orders=1)
        threading.Event().wait(1)
        assert len(home.requests) <= 4


def test_a_watch_that_is_never_held_does_not_spin(follow):
    with stand_ins.Consul() as home:
        home.hold_until = lambda condition: True
        home.put(document(orders=1))
        following = follow(url_of(home))
        threading.Event().wait(1)
        home.put(document(orders=2))
        following.wait_for(orders=2)
        assert len(home.requests) < 40


def test_a_watch_that_a_proxy_refuses_becomes_polling(follow):
    with stand_ins.Consul() as home:
        answer = home.answer
        home.answer = lambda request: (504, "") if "index" in request.fields else answer(request)
        home.put(document(orders=1))
        following = follow(url_of(home))
        home.put(document(orders=2))
        following.wait_for(orders=2)
        assert following.warnings == []


def test_consul_is_followed_after_its_index_goes_down(follow):
    with stand_ins.Consul() as home:
        home.revision = 100
        home.put(document(orders=1))
        following = follow(url_of(home))
        home.stop()
        following.wait_for_error("cannot be read")
        home.revision = 1
        home.start()
        for count in (2, 3):
            home.put(document(orders=count))
            following.wait_for(orders=count)


@pytest.mark.parametrize("service", [stand_ins.Nacos2, stand_ins.Nacos3])
def test_nacos_is_logged_in_to_again_when_the_token_expires(follow, service):
    with service() as home:
        home.put(document(orders=1))
        following = follow(url_of(home))
        home.token = "second"
        home.put(document(orders=2))
        following.wait_for(orders=2)


def test_the_next_host_is_tried_when_one_is_down(follow):
    with stand_ins.Nacos2() as home:
        home.put(document(orders=1))
        follow(home.url.replace("@", f"@{stand_ins.Nacos2().address},")).wait_for(orders=1)


@pytest.mark.parametrize(("key", "words"), [("invalid.rules", "decrypt"), ("rules[0].count", "nested list")])
def test_a_spring_property_that_is_unusable_does_not_yield_to_a_less_specific_one(follow, key, words):
    with stand_ins.SpringConfig() as home:
        home.key = key
        home.put("<n/a>")
        following = follow(home.url)
        following.wait_for_error(words)
        assert following.updates == []


def test_another_service_on_the_port_is_not_a_missing_document(follow):
    with stand_ins.Web() as home:
        home.answer = lambda request: (404, "<h1>Not found</h1>")
        follow(f"nacos://{home.address}?dataId=rules").wait_for_error("check the URL")
        follow(f"consul://{home.address}?key=rules").wait_for_error("as Consul does")


@pytest.mark.parametrize(("cap", "words"), [("MAX_REPLY_BYTES", "32 MiB"), ("LONGEST_DOWNLOAD", "took more")])
def test_an_endless_reply_is_cut_off(follow, monkeypatch, cap, words):
    monkeypatch.setattr(f"token_server.sources.http.{cap}", 0)
    with stand_ins.Web() as home:
        home.put(document(orders=1))
        follow(home.url).wait_for_error(words)
