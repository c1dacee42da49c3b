"""Rules as the rows of a query, polled; and MySQL, which needs nothing more."""

import abc
import contextlib
import decimal
import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

import sqlalchemy as sa

from token_server.rules.fields import fold, java_name
from token_server.rules.models import ClusterConfig, Kind
from token_server.rules.normal_form import MAX_RULES
from token_server.sources.errors import SourceError
from token_server.sources.location import Location
from token_server.sources.source import TIMEOUT, Source

Row = dict[str, Any]

CLUSTER_COLUMNS = {fold(field): java_name(field) for field in ClusterConfig.model_fields}
_folded = functools.lru_cache(maxsize=256)(fold)
NAME = re.compile(r"[\w$-]+(\.[\w$-]+)?")


class Rows(NamedTuple):
    columns: list[str]
    cells: list[tuple[Any, ...]]

    def named(self) -> Iterator[Row]:
        return (dict(zip(self.columns, map(_plain, row), strict=True)) for row in self.cells)


class SqlSource(Source):
    """`table=` reads a table of limits for each API and caller; `query=` reads any schema."""

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        ways = [option for option in ("table", "query", "app") if option in self.options]
        if sum(bool(location.text(way)) for way in ways) != 1:
            raise location.error(f"give exactly one of the options {', '.join(ways)}")
        if location.text("table") and not NAME.fullmatch(location.text("table")):
            raise location.error("table must be a name, or schema.name; for anything else use query=")
        if not location.text("query"):
            if self.kind not in (None, Kind.FLOW):
                raise location.error("this table holds flow rules; for another kind use query=")
            self.kind = Kind.FLOW
        self._engine = self.make_engine()
        self._connection: sa.Connection | None = None
        self._rows: Rows | None = None
        self._document: list[Row] = []

    @abc.abstractmethod
    def make_engine(self) -> sa.Engine: ...

    def url(self, driver: str, default_port: int) -> sa.URL:
        location = self.location
        return sa.URL.create(
            driver,
            location.user or None,
            location.password or location.text("password") or None,
            *location.only_host(default_port),
            unquote(location.path.strip("/")) or None,
        )

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        """A transaction of its own, so with a fresh snapshot. It is rolled back unless committed."""
        self._connection = connection = self._connection or self._engine.connect()
        try:
            yield connection
        finally:
            connection.rollback()

    def read(self) -> list[Row]:
        try:
            with self.transaction() as connection:
                rows = self.select(connection)
        except sa.exc.DBAPIError as error:
            if error.connection_invalidated or self._connection is None:
                raise ConnectionError(database_words(error)) from None
            raise SourceError(f"the query fails: {database_words(error)}") from None
        if rows != self._rows:
            self._document, self._rows = self.to_document(rows), rows
        return self._document

    def to_document(self, rows: Rows) -> list[Row]:
        return [self.to_rule(row) for row in rows.named()]

    def select(self, connection: sa.Connection) -> Rows:
        if query := self.location.text("query"):
            # Sent as written: a % or a colon in it is no placeholder.
            return fetch_rows(connection.exec_driver_sql(query, execution_options={"no_parameters": True}))
        schema, _, name = self.location.text("table").rpartition(".")
        columns = {"id": "id", "api": "resource", "limit_qps": "count", "app_id": "limitApp"}
        labelled: list[sa.Label[Any]] = [sa.column(column).label(field) for column, field in columns.items()]
        table = sa.table(name, schema=schema or None)
        statement = sa.select(*labelled).select_from(table).order_by("id").limit(MAX_RULES + 1)
        return fetch_rows(connection.execute(statement))

    def to_rule(self, row: Row) -> Row:
        """Nest the columns that belong in `clusterConfig`, which a flat row cannot do."""
        rule: Row = {}
        config: Row = {}
        for column, value in row.items():
            if (name := _folded(column)) in CLUSTER_COLUMNS:
                if value is not None:
                    config[CLUSTER_COLUMNS[name]] = value
            elif name != "id":
                rule[column] = value
            elif self.cluster and self.kind in (None, Kind.FLOW, Kind.PARAM_FLOW):
                config.setdefault("flowId", value)
        return {"clusterConfig": config} | rule if config else rule

    def disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.invalidate()
            connection.close()


def fetch_rows(result: sa.CursorResult[Any]) -> Rows:
    # In small parts and as plain tuples, so that neither the driver nor the collector stalls decisions.
    cells: list[tuple[Any, ...]] = []
    for part in result.partitions(200):
        cells += map(tuple, part)
        if len(cells) > MAX_RULES:
            raise SourceError(f"the query gives more than {MAX_RULES:,} rows")
    return Rows(list(result.keys()), cells)


def _plain(value: object) -> object:
    if isinstance(value, decimal.Decimal):
        return int(value) if value.is_finite() and value == int(value) else float(value)
    if isinstance(value, bytes):  # MySQL's BIT(1), or text in a binary column.
        return value[0] if value in (b"\0", b"\1") else value.decode()
    return value


def database_words(error: sa.exc.DBAPIError) -> str:
    """The driver's first line, without the statement and parameters that SQLAlchemy adds."""
    return str(error.orig).strip().partition("\n")[0]


class MysqlSource(SqlSource):
    options = ("table", "query", "password", "sslCa")

    def make_engine(self) -> sa.Engine:
        settings: dict[str, object] = {f"{step}_timeout": TIMEOUT for step in ("connect", "read", "write")}
        if authority := self.location.text("sslCa"):
            settings |= {"ssl_ca": authority, "ssl_verify_cert": True, "ssl_verify_identity": True}
        return sa.create_engine(self.url("mysql+pymysql", 3306), connect_args=settings, poolclass=sa.NullPool)
