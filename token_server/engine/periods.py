"""When calendar hours, days and months start in a time zone."""

from datetime import UTC, datetime, timedelta, tzinfo
lazy from zoneinfo import ZoneInfo

from token_server.rules.enums import Period


def period_starts(period: Period, timezone: str, at_ms: float) -> tuple[int, ...]:
    """Return, in epoch milliseconds, the starts of the previous period, of this one and of the next two."""
    zone = UTC if timezone == "UTC" else ZoneInfo(timezone)
    current = _start(period, zone, int(at_ms // 1000))
    following = _next_start(period, zone, current)
    starts = (_start(period, zone, current - 1), current, following, _next_start(period, zone, following))
    return tuple(start * 1000 for start in starts)


def _start(period: Period, zone: tzinfo, at: int) -> int:
    local = datetime.fromtimestamp(at, zone).replace(minute=0, second=0)
    if period is Period.HOUR:
        return min(at, int(local.timestamp()))  # The hour that a clock change repeats is one of its own.
    # A midnight that occurs twice counts the first time; one that is skipped is the moment of the jump.
    return int(local.replace(day=1 if period is Period.MONTH else local.day, hour=0, fold=0).timestamp())


def _next_start(period: Period, zone: tzinfo, start: int) -> int:
    step = {
        Period.HOUR: timedelta(minutes=30),
        Period.DAY: timedelta(hours=12),
        Period.MONTH: timedelta(days=16),
    }
    at = start
    while (found := _start(period, zone, at)) <= start:
        at += int(step[period].total_seconds())
    return found
