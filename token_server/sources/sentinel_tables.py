"""The SQL for `sentinel.sentinel_app` and `sentinel.sentinel_flow_rule`. It avoids what GaussDB lacks."""

import sqlalchemy as sa

from token_server.rules.normal_form import MAX_RULES
from token_server.sources.errors import SourceError
from token_server.sources.sql import Rows, fetch_rows
from token_server.sources.write_back import Changes, Table, Values, values_of

_BOOKKEEPING = ("id", "create_time", "update_time", "enabled", "deleted")
APPS = sa.table("sentinel_app", *map(sa.column, ("name", *_BOOKKEEPING)), schema="sentinel")
RULES = sa.table(
    "sentinel_flow_rule", *map(sa.column, ("app_id", *Values._fields, *_BOOKKEEPING)), schema="sentinel"
)
NOW = sa.func.now()
IN_FORCE = {"enabled": 1, "deleted": 0, "update_time": NOW}
FAR_ID = 2**31  # The sequence is not moved past this, so that one huge flowId cannot use it up.
ADVANCE_SEQUENCE = sa.text(
    "SELECT setval(name, greatest(nextval(name), :id)) "
    "FROM (SELECT pg_get_serial_sequence('sentinel.sentinel_flow_rule', 'id') AS name) AS serial"
)


def _undeleted(table: sa.TableClause) -> sa.ColumnElement[bool]:
    return sa.func.coalesce(table.c.deleted, 0) == 0


def _instances(app: str) -> sa.Select[int]:
    return sa.select(APPS.c.id).where(APPS.c.name == app, APPS.c.enabled == 1, _undeleted(APPS))


def lock_table(connection: sa.Connection) -> None:
    """Keep other writers out until the transaction ends. Readers go on."""
    connection.exec_driver_sql("LOCK TABLE sentinel.sentinel_flow_rule IN SHARE ROW EXCLUSIVE MODE")


def select_rules(connection: sa.Connection, app: str) -> Rows:
    statement = (
        sa.select(RULES.c.id, *(RULES.c[name] for name in Values._fields))
        .where(RULES.c.app_id.in_(_instances(app)), RULES.c.enabled == 1, _undeleted(RULES))
        .order_by(RULES.c.id)
        .limit(MAX_RULES + 1)
    )
    return fetch_rows(connection.execute(statement))


def table_of(rows: Rows) -> Table:
    table: Table = {}
    for row in rows.named():
        table.setdefault(values_of(row), []).append(row["id"])
    return table


def write_table(connection: sa.Connection, app: str, changes: Changes) -> None:
    app_id = _register(connection, app)
    update = sa.update(RULES).where(RULES.c.id == sa.bindparam("row"))
    insert = sa.insert(RULES).values(app_id=app_id, create_time=NOW, **IN_FORCE)

    def run(statement: sa.Executable, rows: list[dict[str, object]]) -> None:
        if rows:
            connection.execute(statement, rows)

    run(update.values(deleted=1, update_time=NOW), [{"row": row} for row in changes.deletes])
    run(
        update.values(update_time=NOW),
        [{"row": row, **values._asdict()} for rows, values in changes.updates for row in rows],
    )
    by_id = {row: values._asdict() for values, row in changes.inserts if row is not None}
    old = _own_rows(connection, app, list(by_id))
    run(update.values(IN_FORCE), [{"row": row, **by_id.pop(row)} for row in old])
    run(insert, [{"id": row, **values} for row, values in by_id.items()])
    if near := [row for row in by_id if row < FAR_ID]:
        connection.execute(ADVANCE_SEQUENCE, {"id": max(near)})
    run(insert, [values._asdict() for values, row in changes.inserts if row is None])


def _register(connection: sa.Connection, app: str) -> int:
    first = _instances(app).order_by(APPS.c.id).limit(1)
    if connection.scalar(first) is None:
        if connection.scalar(sa.select(APPS.c.id).where(APPS.c.name == app, _undeleted(APPS))) is not None:
            raise SourceError(f"the app {app!r} is disabled in sentinel_app")
        connection.execute(sa.insert(APPS).values(name=app, create_time=NOW, **IN_FORCE))
    return connection.execute(first).scalar_one()


def _own_rows(connection: sa.Connection, app: str, ids: list[int]) -> list[int]:
    """Find the app's deleted or disabled rows among `ids`, which a rollback brings back."""
    if not ids:
        return []
    wanted = RULES.c.id == sa.any_(sa.cast(sa.bindparam("ids", ids), sa.ARRAY(sa.BigInteger)))
    rows = connection.execute(sa.select(RULES.c.id, RULES.c.app_id.in_(_instances(app))).where(wanted)).all()
    for row_id, is_ours in rows:
        if not is_ours:
            raise SourceError(f"flowId {row_id} is the id of another app's row; choose another, or give none")
    return [row_id for row_id, _ in rows]
