"""The ways in which an application may read a path. A request is in an API group if any of them is."""

import re
from urllib.parse import unquote

_SLASHES = re.compile(r"//+")
_ENCODED_SLASH = re.compile(r"%2[fF]")
_SEGMENT_PARAMETERS = re.compile(r";[^/]*")


def merge_slashes(path: str) -> str:
    return _SLASHES.sub("/", path)


def normalise(path: str) -> str:
    """Resolve a decoded path's empty and dot segments. A trailing slash stays."""
    return _resolve_dots(merge_slashes(path))


def _resolve_dots(path: str) -> str:
    kept: list[str] = []
    segments = path.removeprefix("/").split("/")
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    if segments[-1] in (".", ".."):
        kept.append("")
    return "/" + "/".join(kept)


def readings(path: str) -> tuple[str, ...]:
    """Of a decoded path. Many routers leave `..` alone, so `/files/../x` may still reach `/files/**`."""
    if path[:1] == "/" and "//" not in path and "/." not in path and path[-1] != "\n":
        return (path,)
    bare = path.removesuffix("\n")  # A router whose patterns end in `$` overlooks a final line feed.
    as_url = merge_slashes(_resolve_dots(bare))  # To a URL parser, `/a//../b` is `/a/b`.
    return tuple(dict.fromkeys((normalise(bare), as_url, merge_slashes(path))))


def raw_readings(raw: str) -> tuple[str, ...]:
    """Of a path as it was sent, to an application of any kind."""
    if "%" not in raw and ";" not in raw:
        return readings(raw)
    # Java's servers drop `;name=value` from a segment, and some routers do not split at `%2F`.
    spellings = dict.fromkeys((raw, _SEGMENT_PARAMETERS.sub("", raw), _ENCODED_SLASH.sub("%252F", raw)))
    return tuple(dict.fromkeys(each for spelling in spellings for each in readings(unquote(spelling))))
