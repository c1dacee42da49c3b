"""A local file. Polling its path follows edits, renames and swapped links alike, on any file system."""

import os
import stat
import time

from token_server.rules.bounds import MAX_BYTES
from token_server.sources.errors import SourceError
from token_server.sources.location import Location
from token_server.sources.source import Source

COARSEST_TIMESTAMP = 2.0  # Seconds within which a second edit can leave a file's times unchanged.
LONGEST_WAIT = 5.0  # Some file systems cache a file's times until it is opened.


class FileSource(Source):
    default_interval = 0.2

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._read_at: tuple[int, ...] | None = None
        self._settled: tuple[int, ...] | None = None
        self._just_edited = False

    def read(self) -> bytes | None:
        try:
            self._read_at, self._settled = self._settled or self._stamp(), None
            while True:
                with open(self.location.path, "rb") as file:
                    age = time.time() - os.fstat(file.fileno()).st_ctime
                    self._just_edited = abs(age) < COARSEST_TIMESTAMP
                    content = file.read(MAX_BYTES + 1)
                expected, self._read_at = self._read_at, self._stamp()
                if self._read_at == expected or self.stopped.wait(self.interval):
                    return content
        except FileNotFoundError:
            return None
        except OSError as error:
            raise SourceError(f"cannot be read: {error.strerror}") from None

    def wait(self) -> None:
        # A file must hold still for an interval first: half of a YAML document is valid too.
        before, until = self._read_at, time.monotonic() + LONGEST_WAIT
        while not self.stopped.wait(self.interval):
            now = self._stamp()
            in_doubt = self._just_edited or time.monotonic() > until
            if now == before and now != () and (now != self._read_at or in_doubt):
                self._settled = now
                return
            before = now

    def _stamp(self) -> tuple[int, ...] | None:
        """What changes when the content does. Empty for a pipe, which can be read only once."""
        try:
            status = os.stat(self.location.path)
        except OSError:
            return None
        if not stat.S_ISREG(status.st_mode):
            return ()
        return (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
