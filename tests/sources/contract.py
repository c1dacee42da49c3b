"""What every service that holds a document must do.

A subclass supplies `home`, which starts with no document. It has `url`, `watches`, `wrong_password` (words of
that error), `put(document or None)`, `stop()` and `start()`.
"""

from tests.sources.following import PASSWORD, QUOTED_PASSWORD, counts_of, document, source_threads
from tests.support.programs import wait_until


def url_of(home):
    # An interval that never ends shows that a change arrived through the watch.
    return f"{home.url}{'&' if '?' in home.url else '?'}interval={600 if home.watches else 0.05}"


class ServiceContract:
    def test_each_change_is_one_update(self, home, follow):
        home.put(document(订单=1))
        following = follow(url_of(home))
        following.wait_for(订单=1)
        for count in (2, 3):
            home.put(document(orders=count))
            following.wait_for(orders=count)
        home.put("[]")
        following.wait_for()
        assert len(following.updates) == 4
        following.wait_until_well()
        following.feed.close()
        wait_until(lambda: not source_threads(), 20, what="the watch to end")

    def test_a_missing_blank_or_wrong_document_changes_nothing(self, home, follow):
        following = follow(url_of(home))
        following.wait_for_error("no such document")
        home.put(document(orders=1))
        following.wait_for(orders=1)
        for content, words in [(None, "no such document"), ("", "empty"), (document(orders=-1), "count")]:
            home.put(content)
            following.wait_for_error(words)
        assert (len(following.updates), counts_of(following.rules)) == (1, {"orders": 1})
        home.put(document(orders=2))
        following.wait_for(orders=2)
        following.wait_until_well()
        assert len([warning for warning in following.warnings if "no answer yet" not in warning]) == 4

    def test_an_outage_is_reported_once_and_ends_by_itself(self, home, follow):
        home.put(document(orders=1))
        early = follow(url_of(home))
        early.wait_for(orders=1)
        known = len(early.warnings)
        home.stop()
        try:
            early.wait_for_error("cannot be read")
            late = follow(url_of(home))
            assert late.updates == []
        finally:
            home.start()
        home.put(document(orders=2))
        early.wait_for(orders=2)
        late.wait_for(orders=2)
        assert len(early.updates) == 2
        assert len(early.warnings) - known == 2  # One for each feed.
        assert PASSWORD not in early.everything_shown
        assert QUOTED_PASSWORD not in early.everything_shown

    def test_a_wrong_password_is_named_and_not_shown(self, home, follow):
        home.put(document(orders=1))
        following = follow(url_of(home).replace(QUOTED_PASSWORD, "hunter2"))
        following.wait_for_error(home.wrong_password)
        assert following.updates == []
        assert "hunter2" not in following.everything_shown
