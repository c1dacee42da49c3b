"""What every source is: something that fetches one document, and waits for it to change."""

import abc
import threading
from typing import Any, ClassVar

from token_server.rules.models import RuleSet
from token_server.sources.location import Location

Document = bytes | list[dict[str, Any]]  # Text as it is stored, or a database's rows.

COMMON_OPTIONS = ("kind", "namespace", "cluster", "interval")
THREAD_PREFIX = "token-server source "
TIMEOUT = 10.0  # Seconds for a service to answer what it has no reason to hold.


class Source(abc.ABC):
    """Making one checks its options and does no I/O. One thread then reads, waits and disconnects."""

    options: ClassVar[tuple[str, ...]] = ()
    passes_on_other_options: ClassVar[bool] = False
    default_interval: ClassVar[float] = 3.0

    def __init__(self, location: Location) -> None:
        location.accept((*self.options, *COMMON_OPTIONS), others=self.passes_on_other_options)
        self.location = location
        self.kind = location.kind()
        self.cluster = location.flag("cluster")
        self.interval = location.seconds("interval", self.default_interval)
        self.writable = False
        self.write_problem: str | None = None
        self.stopped = threading.Event()

    @abc.abstractmethod
    def read(self) -> Document | None:
        """Return the document, or None if the service says that there is none. A failed read raises."""

    def wait(self) -> None:
        """Return when the document may differ from the one last read."""
        self.stopped.wait(self.interval)

    def disconnect(self) -> None:  # noqa: B027
        """Drop all connections. The next read makes new ones."""

    def stop(self) -> None:
        """From any thread: end the current wait."""
        self.stopped.set()

    def offer(self, rules: RuleSet, *, from_here: bool, known: RuleSet | None) -> None:  # noqa: B027
        """From any thread: hear of a new version, which a writable source then stores.

        `known` is a state of this source that had been published before that version was made.
        """
