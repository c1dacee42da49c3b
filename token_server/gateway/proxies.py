"""Find a request's client, believing `X-Forwarded-For` only as far as trusted proxies wrote it."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from ipaddress import IPv6Address, ip_address, ip_network

LOOPBACK = ("127.0.0.0/8", "::1")
UNKNOWN = "unknown"  # All clients whose address cannot be read share this one.

MAX_REMEMBERED_ADDRESSES = 4096
MAX_ADDRESS_LENGTH = 100
MAX_HOPS = 32

_PLAIN_IPV4 = re.compile(r"(?:[0-9]{1,3}\.){3}[0-9]{1,3}")
_WITH_PORT = re.compile(r"\[(.*)\](?::\d+)?|([^:]*):\d+")


class TrustedProxies:
    """Addresses and networks, each of which may be a list with commas. Raises ValueError for a bad one."""

    def __init__(self, networks: str | Iterable[str] = ()) -> None:
        text = networks if isinstance(networks, str) else ",".join(map(str, networks))
        self._networks = []
        for name in text.replace(",", " ").split():
            try:
                self._networks.append(ip_network(name, strict=False))
            except ValueError:
                raise ValueError(
                    f"trusted proxies are addresses or networks, such as 10.0.0.0/8, and {name!r} is neither"
                ) from None
        self._read = lru_cache(MAX_REMEMBERED_ADDRESSES)(self._read_address)

    def __bool__(self) -> bool:
        return bool(self._networks)

    def trusts(self, peer: str) -> bool:
        return self._read(peer)[1]

    def client_of(self, peer: str, forwarded_for: Sequence[bytes]) -> str:
        """The nearest hop that is not trusted. Whatever stands before it is the caller's own word."""
        client, trusted = self._read(peer or "127.0.0.1")  # A Unix socket has no address, and is local.
        if trusted and (chain := b",".join(forwarded_for)):
            for hop in reversed(chain.rsplit(b",", MAX_HOPS)):
                client, trusted = self._read(hop.strip()[:MAX_ADDRESS_LENGTH].decode("latin-1"))
                if not trusted:
                    break
        return client

    def _read_address(self, text: str) -> tuple[str, bool]:
        """Return an address's one spelling, and whether it is trusted."""
        if not self._networks and _PLAIN_IPV4.fullmatch(text):
            return text, False  # Most are, and `ip_address` costs a third of a decision.
        if with_port := _WITH_PORT.fullmatch(text):
            text = with_port[1] or with_port[2] or ""
        try:
            address = ip_address(text.partition("%")[0])
        except ValueError:
            return UNKNOWN, False
        if isinstance(address, IPv6Address):
            address = address.ipv4_mapped or address
        return str(address), any(address in network for network in self._networks)
