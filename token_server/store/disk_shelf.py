"""Rule versions in the state directory: a copy of those in Redis, or with no Redis the store itself."""

import fcntl
import json
import logging
import os
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgpack
lazy from platformdirs import user_state_path

from token_server.rules.values import printable
from token_server.store.errors import Damaged, StoreError
from token_server.store.keys import FORMAT
from token_server.store.versions import KEPT_VERSIONS, Heads, Stored, Version, digest_of

log = logging.getLogger("token_server")

SUFFIX = ".version"


def default_state_dir() -> Path:
    return user_state_path("token-server")


def shelf_directory(state_dir: Path, redis_identity: str | None) -> Path:
    """Each Redis has a directory of its own, so that its rules never refill another."""
    return state_dir / (f"redis-{_file_name(redis_identity)}" if redis_identity else "standalone")


def _file_name(text: str) -> str:
    """Readable, and distinct even where the file system ignores letter case."""
    return f"{re.sub(r'[^A-Za-z0-9-]+', '_', text)[:40]}-{digest_of(text.encode())[:10]}"


class DiskShelf:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._newest: dict[Path, tuple[tuple[int, int], Version]] = {}  # Spares polling a read.

    def now(self) -> float:
        return time.time()

    def heads(self) -> Heads:
        with self._errors():
            folders = sorted((self.directory / "rules").glob("*"))
            heads = {newest.namespace: newest.head for newest in map(self._newest_in, folders) if newest}
        return Heads(digest_of(ascii(heads).encode()), heads)

    def history(self, namespace: str) -> list[Version]:
        with self._errors():
            return [stored.version for stored in map(_read, _files(self._folder(namespace))) if stored]

    def get(self, namespace: str, number: int) -> Stored | None:
        with self._errors():
            return _read(self._path(namespace, number))

    def append(self, stored: Stored, expected: Heads) -> bool:
        with self._locked():
            if self.heads() != expected:
                return False
            self.put(stored)
            return True

    def restore(self, stored: Stored) -> None:
        if not self._path(stored.version.namespace, stored.version.number).exists():
            self.put(stored)

    def put(self, stored: Stored) -> None:
        version = stored.version
        content = msgpack.packb([version.pack(), stored.body])
        self._write(self._path(version.namespace, version.number), content)
        with self._errors():
            for path in _files(self._folder(version.namespace)):
                if int(path.stem) <= version.number - KEPT_VERSIONS:
                    path.unlink(missing_ok=True)

    def set_aside(self, stored: Stored) -> Path:
        """Move a version that Redis has replaced to a file that `rules push` accepts."""
        version = stored.version
        name = f"{_file_name(version.namespace)}-{version.number}-{version.digest}.json"
        path = self.directory / "set-aside" / name
        self._write(path, json.dumps(stored.normal_form(), indent=2).encode())
        if (copy := self.get(version.namespace, version.number)) and copy.version.digest == version.digest:
            with self._errors():
                self._path(version.namespace, version.number).unlink(missing_ok=True)
        return path

    def read_members(self) -> dict[str, tuple[int, int]]:
        """For each namespace, the other nodes and their clients when last counted."""
        others = {}
        with suppress(OSError):
            for path in (self.directory / "members").glob("*.json"):
                with suppress(OSError, ValueError, KeyError, TypeError):
                    saved = json.loads(path.read_bytes())
                    others[saved["namespace"]] = (int(saved["nodes"]), int(saved["clients"]))
        return others

    def write_members(self, namespace: str, nodes: int, clients: int) -> None:
        saved = {"format": FORMAT, "namespace": namespace, "nodes": nodes, "clients": clients}
        self._write(self.directory / "members" / f"{_file_name(namespace)}.json", json.dumps(saved).encode())

    def _folder(self, namespace: str) -> Path:
        return self.directory / "rules" / _file_name(namespace)

    def _path(self, namespace: str, number: int) -> Path:
        return self._folder(namespace) / f"{number}{SUFFIX}"

    def _newest_in(self, folder: Path) -> Version | None:
        for path in _files(folder):
            with suppress(FileNotFoundError):
                status = path.stat()
                mark = (status.st_ino, status.st_mtime_ns)
                if folder in self._newest and self._newest[folder][0] == mark:
                    return self._newest[folder][1]
                if stored := _read(path):
                    self._newest[folder] = (mark, stored.version)
                    return stored.version
        return None

    def _write(self, path: Path, content: bytes) -> None:
        """Whole or not at all, and on disk before it returns."""
        with self._errors():
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".")
            try:
                with open(descriptor, "wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(descriptor)
                os.replace(temporary, path)
            except OSError:
                os.unlink(temporary)
                raise
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._errors():
            self.directory.mkdir(parents=True, exist_ok=True)
            with open(self.directory / "lock", "a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(f"state directory {printable(str(self.directory))}: {error.strerror}") from None


def _files(folder: Path) -> list[Path]:
    """Newest first."""
    try:
        stems = [name.removesuffix(SUFFIX) for name in os.listdir(folder) if name.endswith(SUFFIX)]
    except FileNotFoundError, NotADirectoryError:
        return []
    numbers = sorted(map(int, filter(str.isdecimal, stems)), reverse=True)
    return [folder / f"{number}{SUFFIX}" for number in numbers]


def _read(path: Path) -> Stored | None:
    try:
        record, body = msgpack.unpackb(path.read_bytes())
        stored = Stored(Version.unpack(record), body)
        stored.content()
    except FileNotFoundError, NotADirectoryError:
        return None
    except ValueError, TypeError, Damaged:
        log.error("%s is damaged; it is renamed to end in .damaged, and passed over", printable(str(path)))
        with suppress(OSError):
            path.rename(path.with_suffix(".damaged"))
        return None
    return stored
