"""Who may use the management API."""

import enum
import hmac
import os
import re
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from token_server.rules.values import printable

TOKEN_FILE = "admin-token"


class Role(enum.StrEnum):
    ADMIN = "admin"
    READ = "read"


class Access:
    """Raises ValueError for tokens that cannot be used."""

    def __init__(self, token: str, read_token: str | None) -> None:
        self.token = check_token(token, "--admin-token")
        self._roles = {self.token.encode(): Role.ADMIN}
        if read_token is not None:
            if (read_token := check_token(read_token, "--read-token")) == self.token:
                raise ValueError("--read-token is the same as the admin token, so it could write")
            self._roles[read_token.encode()] = Role.READ

    def role_of(self, authorization: str) -> Role | None:
        scheme, _, token = authorization.partition(" ")
        given = token.strip().encode()
        matches = [role for known, role in self._roles.items() if hmac.compare_digest(known, given)]
        return matches[0] if matches and scheme.lower() == "bearer" else None


def check_token(token: str, source: str) -> str:
    token = token.strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise ValueError(f"{source} must hold a token of ASCII letters, digits or punctuation")
    return token


def kept_token(state_dir: Path) -> str:
    """The token in the state directory, made if there is none. Raises OSError."""
    path = state_dir / TOKEN_FILE
    if not path.exists():
        state_dir.mkdir(parents=True, exist_ok=True)
        # Its mode is 0600. A link, unlike a rename, lets servers that start together agree on one.
        with tempfile.NamedTemporaryFile("w", dir=state_dir, prefix=".") as file:
            print(secrets.token_urlsafe(32), file=file, flush=True)
            os.fsync(file.fileno())
            with suppress(FileExistsError):
                os.link(file.name, path)
    return check_token(path.read_text(errors="replace"), printable(str(path)))
