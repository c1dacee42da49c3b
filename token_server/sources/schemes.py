"""Which source a URL names. Each is imported, with its driver, only when it is used."""

import importlib

from token_server.sources.errors import SourceError
from token_server.sources.location import Location
from token_server.sources.source import Source

# For each module and class: the extra that installs its driver, and its schemes.
SOURCES = {
    "file.FileSource": ("", "file"),
    "redis_key.RedisSource": ("", "redis", "rediss"),
    "sql.MysqlSource": ("mysql", "mysql", "mariadb"),
    "postgresql.PostgresqlSource": ("postgresql", "postgresql", "postgres", "gaussdb", "opengauss"),
    "nacos.NacosSource": ("", "nacos", "nacos+https"),
    "zookeeper.ZookeeperSource": ("zookeeper", "zookeeper"),
    "etcd.EtcdSource": ("", "etcd", "etcd+https"),
    "consul.ConsulSource": ("", "consul", "consul+https"),
    "apollo.ApolloSource": ("", "apollo", "apollo+https"),
    "spring.SpringConfigSource": ("", "spring", "spring+https"),
    "web.WebSource": ("", "http", "https"),
}


def open_source(location: Location) -> Source:
    for path, (extra, *schemes) in SOURCES.items():
        if location.scheme in schemes:
            module, _, name = path.partition(".")
            try:
                source: Source = getattr(importlib.import_module(f"{__package__}.{module}"), name)(location)
            except ImportError as error:
                if not extra:
                    raise
                raise SourceError(
                    f"A {location.scheme}:// source needs {error.name or 'a driver'}. "
                    f"Run: pip install 'token-server[{extra}]'"
                ) from None
            return source
    known = ", ".join(schemes[1] for schemes in SOURCES.values())
    raise SourceError(f"There is no {location.scheme}:// source. Give a file's path, or one of: {known}.")
