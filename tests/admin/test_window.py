from token_server.admin import window as limits
from token_server.admin.window import Window
from token_server.store.samples import WINDOW_SECONDS, Counts, Label, Sample

NOW = 1_800_000_000
ORDERS = Label("flow", "orders", "ab", False)


def sample(number, first, last, admitted, refused=0, node="a", label=ORDERS):
    counts = Counts([(label, admitted, refused)], [(label, "#1", True, refused)] if refused else [])
    return Sample(node, number, first, last, Sample.body_of({"shop": counts}))


def window_with(*samples):
    window = Window()
    window.end_at(NOW)
    for each in samples:
        window.add(each)
    return window


def test_nodes_add_up_and_a_sample_that_comes_twice_counts_once():
    window = window_with(sample(1, NOW, NOW, 5), sample(1, NOW, NOW, 5), sample(1, NOW, NOW, 2, node="b"))
    assert window.namespaces["shop"].tracks[ORDERS].admitted.series()[-2:] == [0, 7]


def test_a_sample_of_several_seconds_is_spread_and_keeps_its_sum():
    line = window_with(sample(1, NOW - 2, NOW, 10)).namespaces["shop"].enforced.admitted
    assert (line.series()[-4:], line.total(), line.rate()) == ([0, 3, 3, 4], 10, 2)


def test_a_second_is_shown_from_when_it_is_over_until_it_leaves_the_window():
    window = window_with(sample(1, NOW + 1, NOW + 1, 5, 3), sample(2, NOW + 2, NOW + 2, 1))
    traffic, totals = window.namespaces["shop"], []
    for end in (NOW, NOW + 1, NOW + WINDOW_SECONDS, NOW + WINDOW_SECONDS + 1):
        window.end_at(end)
        totals.append((traffic.tracks[ORDERS].admitted.total(), traffic.values.total()))
    assert totals == [(0, 3), (5, 3), (6, 3), (1, 0)]

    window.end_at(NOW + 10**6)
    assert window.namespaces == {}


def test_rules_past_the_cap_still_count_in_the_totals(monkeypatch):
    monkeypatch.setattr(limits, "MAX_TRACKS", 2)
    samples = (sample(n, NOW, NOW, 1, label=ORDERS._replace(resource=str(n))) for n in range(5))
    traffic = window_with(*samples).namespaces["shop"]
    assert (len(traffic.tracks), traffic.enforced.admitted.total()) == (2, 5)
