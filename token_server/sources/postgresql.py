"""PostgreSQL, openGauss and GaussDB: any query, or an app's rules in Sentinel's tables, with write-back."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator
from typing import Any, cast

import psycopg
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

from token_server.rules.models import FlowRule, Kind, RuleSet
from token_server.sources.errors import SourceError
from token_server.sources.hangup import Hangup
from token_server.sources.location import Location
from token_server.sources.sentinel_tables import lock_table, select_rules, table_of, write_table
from token_server.sources.source import TIMEOUT
from token_server.sources.sql import Row, Rows, SqlSource, database_words
from token_server.sources.write_back import Backlog, Edit, Table, changes, fields_without_a_column, holds

log = logging.getLogger("token_server")

LIBPQ_OPTIONS = ("sslmode", "sslrootcert", "sslcert", "sslkey")
READ_TIMEOUT, WRITE_TIMEOUT = TIMEOUT + 2, 120.0  # For a whole transaction; TIMEOUT is for each statement.
MAX_NAMED = 10


class Dialect(PGDialect_psycopg):
    supports_statement_cache = True

    def _get_server_version_info(self, connection: sa.Connection) -> Any:
        try:
            return super()._get_server_version_info(connection)  # type: ignore[no-untyped-call]
        except AssertionError:  # openGauss and GaussDB have banners of their own.
            return (9, 2, 4)  # The PostgreSQL that they descend from.


sa.dialects.registry.register("postgresql.token_server", __name__, "Dialect")


class PostgresqlSource(SqlSource):
    options = ("app", "write", "table", "query", "password", *LIBPQ_OPTIONS)

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._app = location.text("app")
        self.writable = location.flag("write")
        if self.writable and not self._app:
            raise location.error("write=true works only with app=, on Sentinel's own tables")
        self._backlog = Backlog(cluster=self.cluster)
        self._wake = threading.Event()
        self._hangup = Hangup()

    def make_engine(self) -> sa.Engine:
        settings = {option: self.location.text(option) for option in LIBPQ_OPTIONS}
        return sa.create_engine(
            self.url("postgresql+token_server", 5432),
            poolclass=sa.NullPool,
            use_native_hstore=False,
            connect_args={
                **{option: value for option, value in settings.items() if value},
                "connect_timeout": int(TIMEOUT),
                "client_encoding": "utf8",
                "application_name": "token-server",
                "prepare_threshold": None,  # A connection pooler may not keep prepared statements.
            },
        )

    @contextlib.contextmanager
    def transaction(self, timeout: float | None = None) -> Iterator[sa.Connection]:
        timeout = timeout or READ_TIMEOUT
        with super().transaction() as connection:
            # libpq has no read timeout, and a server that hangs cannot enforce its own.
            self._hangup.hold(cast(psycopg.Connection, connection.connection.driver_connection).fileno())
            watchdog = threading.Timer(timeout, self._hangup.now)
            watchdog.daemon = True
            began = time.monotonic()
            watchdog.start()
            try:
                connection.exec_driver_sql(f"SET LOCAL statement_timeout = {int(TIMEOUT * 1000)}")
                yield connection
                connection.rollback()
            except sa.exc.DBAPIError:
                if time.monotonic() - began >= timeout:
                    raise TimeoutError(f"no answer in {timeout:.0f} s") from None
                raise
            finally:
                watchdog.cancel()
                self._hangup.release()

    def read(self) -> list[Row]:
        self._wake.clear()
        if edit := self._backlog.edit:
            self._write(edit)
        return super().read()

    def select(self, connection: sa.Connection) -> Rows:
        return select_rules(connection, self._app) if self._app else super().select(connection)

    def to_document(self, rows: Rows) -> list[Row]:
        if not self._app:
            return super().to_document(rows)
        table = table_of(rows)
        return [self.to_rule({"id": ids[0], **values._asdict()}) for values, ids in table.items()]

    def wait(self) -> None:
        if not self.stopped.is_set():
            self._wake.wait(self.interval)

    def stop(self) -> None:
        super().stop()
        self._wake.set()

    def offer(self, rules: RuleSet, *, from_here: bool, known: RuleSet | None) -> None:
        if from_here:
            self.write_problem = None
        if known:
            self._backlog.allow_replacing(_flow_rules(known))
        self._backlog.add(_flow_rules(rules), from_table=from_here)
        if self._backlog.edit:
            self._wake.set()

    def _write(self, edit: Edit) -> None:
        table = None
        try:
            with self.transaction(WRITE_TIMEOUT) as connection:
                lock_table(connection)
                table = table_of(select_rules(connection, self._app))
                written = self._apply(connection, edit, table)
                connection.commit()
                table, self.write_problem = written, None
        except sa.exc.DBAPIError as error:
            if error.connection_invalidated or self._connection is None:
                raise ConnectionError(database_words(error)) from None
            self._report(database_words(error))
            if isinstance(error, sa.exc.OperationalError):  # Such as a lock held too long: try again.
                return
        except SourceError as error:
            self._report(str(error))
        self._backlog.finish(edit, table)

    def _apply(self, connection: sa.Connection, edit: Edit, table: Table) -> Table:
        # All or nothing: a table with a part of the rules would be published, and the rest lost.
        lost = [
            f"{rule.name} ({', '.join(fields)})"
            for rule in edit.rules
            if (fields := fields_without_a_column(rule, cluster=self.cluster))
        ]
        if lost:
            raise SourceError(f"the table cannot hold {_some(lost)}")
        if holds(table, edit.entries):  # Another server was first.
            return table
        if not any(holds(table, base) for base in edit.bases):
            raise SourceError("someone else changed the table meanwhile; look at its rules, and save again")
        write_table(connection, self._app, changes(table, edit.entries))
        written = table_of(select_rules(connection, self._app))
        if not holds(written, edit.entries):
            wrong = changes(written, edit.entries)
            names = [values.resource for _, values in wrong.updates]
            names += [entry.values.resource for entry in wrong.inserts]
            raise SourceError(f"the table would round, cut or merge {_some(names)}")
        return written

    def _report(self, cause: str) -> None:
        problem = f"{self.location.name}: the new rules were not written back: {self.location.redact(cause)}"
        if problem != self.write_problem:
            log.warning("%s", problem)
        self.write_problem = problem


def _flow_rules(rules: RuleSet) -> tuple[FlowRule, ...]:
    return cast(tuple[FlowRule, ...], rules.get(Kind.FLOW, ()))


def _some(names: list[str]) -> str:
    more = f" and {len(names) - MAX_NAMED} more" if len(names) > MAX_NAMED else ""
    return ", ".join(names[:MAX_NAMED]) + more
