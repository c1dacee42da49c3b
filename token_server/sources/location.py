"""Take a source's path or URL apart, and keep its secrets out of everything that is shown."""

import difflib
import math
import os
import re
from collections.abc import Collection
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote

from token_server.rules.fields import fold
from token_server.rules.models import Kind
from token_server.rules.values import printable
from token_server.sources.errors import SourceError

URL = re.compile(
    r"(?P<scheme>[A-Za-z][A-Za-z0-9+_-]*)://(?:(?P<login>[^/?]*)@)?(?P<hosts>[^/?]*)"
    r"(?P<path>[^?]*)(?:\?(?P<query>.*))?",
    re.DOTALL,
)
HOST = re.compile(r"(?P<host>\[[0-9A-Fa-f:.]+\]|[\w.-]+)(?::(?P<port>[0-9]{1,5}))?")
PATH_WITH_OPTIONS = re.compile(r"(?P<path>[^?]+)\?(?P<query>\w+=.*)")
SECRET_OPTION = re.compile("password|secret|token")
# A secret option that a wrong separator has made part of a path or of another option's value.
STRAY_SECRET = re.compile(rf"([?;&#\s]\w*(?:{SECRET_OPTION.pattern})=)[^&\s]+", re.IGNORECASE)
LOGIN_WITHOUT_SCHEME = re.compile(r"^[\w+]+:/.*@|:[^/\\]*@")
ESCAPE_HINT = "In a password, write / as %2F, ? as %3F and @ as %40."
MASK = "***"


class Location:
    """Where a source is, and its options. Only `name` and what went through `redact` may be shown."""

    def __init__(self, given: str | os.PathLike[str]) -> None:
        self.scheme, self.path, self.query = "file", os.fspath(given), ""
        self.hosts: list[tuple[str, int | None]] = []
        self.user = self.password = ""
        if isinstance(given, str):
            if url := URL.fullmatch(given.strip()):
                self._split(url)
            elif "://" in given or LOGIN_WITHOUT_SCHEME.search(given):
                raise SourceError("A source's URL must start with its scheme and ://, as in mysql://host/db.")
            elif with_options := PATH_WITH_OPTIONS.fullmatch(given):
                self.path, self.query = with_options.groups()
        self.pairs = parse_qsl(self.query, keep_blank_values=True)
        if self.scheme == "file":
            self.path = str(Path(os.path.expanduser(self.path)).absolute())
        elif "@" in self.path or any("@" in option for option, _ in self.pairs):
            # Part of a password may have been taken for the host, so none of it is quoted.
            raise SourceError(f"The {self.scheme}:// URL has an @ after its host. {ESCAPE_HINT}")
        self._options = {fold(option): value for option, value in self.pairs}
        self._known: set[str] = set()

    def _split(self, url: re.Match[str]) -> None:
        self.scheme, self.path, self.query = url["scheme"].lower(), url["path"], url["query"] or ""
        if self.scheme == "file":
            self.path = unquote(url["hosts"].removeprefix("localhost") + self.path)
            return
        user, _, password = (url["login"] or "").partition(":")
        self.user, self.password = unquote(user), unquote(password)
        for address in url["hosts"].split(","):
            host = HOST.fullmatch(address)
            if not host or int(host["port"] or 0) > 65535:
                raise SourceError(f"The {self.scheme}:// URL has no valid host and port. {ESCAPE_HINT}")
            self.hosts.append((host["host"], int(host["port"]) if host["port"] else None))

    @property
    def name(self) -> str:
        """The same text on every node, with no login and no value that may be a secret."""
        if self.scheme == "file":
            return _without_stray_secrets(self.path)
        # A source under a new name is published anew, which a change of its interval must not cause.
        pairs = [(option, value) for option, value in self.pairs if fold(option) != "interval"]
        shown = "&".join(sorted(self._shown(option, value) for option, value in pairs))
        hosts = ",".join(f"{host}:{port}" if port else host for host, port in self.hosts)
        query = f"?{shown}" if shown else ""
        return printable(f"{self.scheme}://{hosts}{_without_stray_secrets(self.path)}{query}")

    def _shown(self, option: str, value: str) -> str:
        if fold(option) not in self._known:  # It may be anything, such as a URL's signature.
            return f"{option}={MASK}" if value else MASK
        return f"{option}={MASK if SECRET_OPTION.search(fold(option)) else _without_stray_secrets(value)}"

    def redact(self, text: str) -> str:
        """Make a driver's or a server's words fit for a log."""
        secrets = [value for option, value in self.pairs if SECRET_OPTION.search(fold(option))]
        for secret in filter(None, [self.password, *secrets]):
            for form in (secret, quote(secret, safe="")):
                text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(form)}(?![A-Za-z0-9])", MASK, text)
        return printable(_without_stray_secrets(" ".join(text.split())))

    def addresses(self, default_port: int) -> list[str]:
        return [f"{host}:{port or default_port}" for host, port in self.hosts]

    def only_host(self, default_port: int) -> tuple[str, int]:
        if len(self.hosts) > 1:
            raise self.error("give one host")
        host, port = self.hosts[0]
        return host.strip("[]"), port or default_port

    def error(self, problem: str) -> SourceError:
        return SourceError(f"{self.name}: {problem}")

    def accept(self, options: Collection[str], *, others: bool = False) -> None:
        """Say which options exist here. Any other is an error, unless `others` are somebody else's."""
        self._known = {fold(option) for option in options}
        given = [fold(option) for option, _ in self.pairs]
        for (option, value), previous in zip(self.pairs, ["", *given], strict=False):
            if fold(option) in self._known:
                if given.count(fold(option)) > 1:
                    raise self.error(f"the option {option!r} is given twice")
            elif others:
                continue
            elif SECRET_OPTION.search(previous) and not value:  # It may be the rest of that secret.
                raise self.error(f"in the value of {previous}, write & as %26")
            elif fold(option) in ("user", "username") and self.hosts:
                raise self.error("the login goes before the host, as in user:password@host")
            else:
                near = difflib.get_close_matches(option, options, n=1)
                hint = f"Did you mean {near[0]}?" if near else f"The options are {', '.join(options)}."
                raise self.error(f"unknown option {option!r}. {hint}")

    def query_for_others(self) -> str:
        """The query less our options, exactly as it was written."""
        parts = self.query.split("&")
        return "&".join(part for part in parts if fold(part.partition("=")[0]) not in self._known)

    def text(self, option: str, default: str = "") -> str:
        return self._options.get(fold(option)) or default

    def required(self, option: str, meaning: str) -> str:
        if not self.text(option):
            raise self.error(f"add the option {option}=, {meaning}")
        return self.text(option)

    def flag(self, option: str) -> bool:
        value = self._options.get(fold(option), "false").lower()
        if value not in ("true", "false", "1", "0"):
            raise self.error(f"{option} must be true or false")
        return value in ("true", "1")

    def seconds(self, option: str, default: float) -> float:
        try:
            value = float(self.text(option) or default)
        except ValueError:
            value = math.nan
        if not 0.05 <= value <= 86400:
            raise self.error(f"{option} must be a number of seconds from 0.05 to 86400")
        return value

    def kind(self) -> Kind | None:
        try:
            return Kind(self.text("kind")) if self.text("kind") else None
        except ValueError:
            raise self.error(f"kind must be one of {', '.join(kind.value for kind in Kind)}") from None


def _without_stray_secrets(text: str) -> str:
    return STRAY_SECRET.sub(rf"\g<1>{MASK}", text)
