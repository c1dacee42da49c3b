"""The last minutes' decisions of every node, added up second by second."""

from array import array
from collections import Counter

from token_server.store.samples import WINDOW_SECONDS, Counts, Label, Sample

AHEAD = 8  # Seconds that are not shown yet, as some nodes have still to report them.
RATE_SECONDS = 5
MAX_TRACKS = 10_000  # In a namespace. Rules past these count in its totals alone.
MAX_VALUES_PER_SECOND = 100

_LENGTH = WINDOW_SECONDS + AHEAD
_ZEROS = array("i", [0]) * _LENGTH

Value = tuple[Label, str, bool]


class Line:
    """A count for each second."""

    __slots__ = ("_counts", "held")

    def __init__(self) -> None:
        self._counts = _ZEROS[:]
        self.held = 0

    def add(self, position: int, count: int) -> None:
        self._counts[position] += count
        self.held += count

    def shift(self, seconds: int) -> None:
        if self.held:
            self.held -= sum(self._counts[:seconds])
            del self._counts[:seconds]
            self._counts += _ZEROS[:seconds]

    def series(self) -> list[int]:
        return self._counts[:WINDOW_SECONDS].tolist()

    def total(self) -> int:
        return self.held and self.held - sum(self._counts[WINDOW_SECONDS:])

    def rate(self) -> float:
        return sum(self._counts[WINDOW_SECONDS - RATE_SECONDS : WINDOW_SECONDS]) / RATE_SECONDS


class Track:
    __slots__ = ("admitted", "refused")

    def __init__(self) -> None:
        self.admitted, self.refused = Line(), Line()


class Traffic:
    """Of one namespace."""

    def __init__(self) -> None:
        self.tracks: dict[Label, Track] = {}
        self.enforced, self.shadow = Track(), Track()
        self.values: Counter[Value] = Counter()
        self._values_by_second: dict[int, Counter[Value]] = {}

    def add(self, counts: Counts, first: int, last: int) -> None:
        """`first` and `last` are positions. A span of several seconds is spread evenly over them."""
        seconds = last - first + 1
        for position in range(max(0, first), last + 1):
            step = position - first
            rows = counts.rules
            if seconds > 1:  # Over all steps, these parts add up to the whole.
                rows = [
                    (label, (admitted + step) // seconds, (refused + step) // seconds)
                    for label, admitted, refused in rows
                ]
            self._add_second(rows, position)

    def _add_second(self, rows: list[tuple[Label, int, int]], position: int) -> None:
        tracks = self.tracks
        for label, admitted, refused in rows:
            if (track := tracks.get(label)) is None:
                if len(tracks) >= MAX_TRACKS:
                    continue
                track = tracks[Label(*label)] = Track()
            if admitted:
                track.admitted.add(position, admitted)
            if refused:
                track.refused.add(position, refused)
        self._add_totals(rows, position)

    def _add_totals(self, rows: list[tuple[Label, int, int]], position: int) -> None:
        admitted_by, refused_by = [0, 0], [0, 0]  # Indexed by whether the rule is a shadow.
        for (_, _, _, is_shadow), admitted, refused in rows:
            admitted_by[is_shadow] += admitted
            refused_by[is_shadow] += refused
        for total, is_shadow in ((self.enforced, False), (self.shadow, True)):
            total.admitted.add(position, admitted_by[is_shadow])
            total.refused.add(position, refused_by[is_shadow])

    def add_values(self, counts: Counts, second: int) -> None:
        of_second = self._values_by_second.setdefault(second, Counter())
        for label, text, masked, refused in counts.values:
            value = (Label(*label), text, masked)
            if value in of_second or len(of_second) < MAX_VALUES_PER_SECOND:
                of_second[value] += refused
                self.values[value] += refused

    def shift(self, seconds: int, start: int) -> None:
        for track in (*self.tracks.values(), self.enforced, self.shadow):
            track.admitted.shift(seconds)
            track.refused.shift(seconds)
        self.tracks = {
            label: track for label, track in self.tracks.items() if track.admitted.held or track.refused.held
        }
        for second in [second for second in self._values_by_second if second < start]:
            for value, refused in self._values_by_second.pop(second).items():
                self.values[value] -= refused
                if not self.values[value]:
                    del self.values[value]


class Window:
    """Not thread-safe."""

    def __init__(self) -> None:
        self.start = 0
        self.namespaces: dict[str, Traffic] = {}
        self._newest: dict[str, Sample] = {}  # Of each node.

    def end_at(self, second: int) -> None:
        """Make `second` the last one shown."""
        if (seconds := second - WINDOW_SECONDS + 1 - self.start) > 0:
            self.start += seconds
            for traffic in self.namespaces.values():
                traffic.shift(seconds, self.start)
            self.namespaces = {name: each for name, each in self.namespaces.items() if each.tracks}
            self._newest = {
                node: each for node, each in self._newest.items() if each.last_second >= self.start
            }

    def add(self, sample: Sample) -> None:
        """A node's samples must come in order. Those already seen are passed over."""
        newest = self._newest.get(sample.node)
        if (newest and sample.number <= newest.number) or sample.last_second < self.start:
            return
        self._newest[sample.node] = sample._replace(body=b"")
        last = min(sample.last_second - self.start, _LENGTH - 1)
        first = last - (sample.last_second - sample.first_second)
        for name, counts in sample.counts().items():
            if name not in self.namespaces:
                self.namespaces[name] = Traffic()
            self.namespaces[name].add(counts, first, last)
            self.namespaces[name].add_values(counts, self.start + last)
