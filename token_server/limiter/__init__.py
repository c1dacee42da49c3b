"""The embedded API, thin over a node."""

from token_server.limiter.limiter import Limiter

__all__ = ["Limiter"]
