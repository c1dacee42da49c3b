"""`token-server serve`."""

from contextlib import closing
from typing import Annotated, Literal

import typer

from token_server.cli.logs import set_up_logging
from token_server.cli.options import Namespace, Redis, StateDir, option
from token_server.store.disk_shelf import default_state_dir
lazy from token_server.admin.service import Admin
lazy from token_server.cli.banner import banner
lazy from token_server.server.service import Service, Settings, listen

Sources = Annotated[
    list[str] | None, option("rules", "A file or source URL to publish and follow.", metavar="SOURCE")
]
Exports = Annotated[
    list[str] | None, option("export", "A Redis key from which Java clients read rules.", metavar="URL")
]
Host = Annotated[str, option("host", "The address to listen on.")]
Port = Annotated[int, option("port", "For Sentinel clients; 0 takes a free one.", min=0, max=65535)]
HttpPort = Annotated[int, option("http-port", "For decisions over HTTP.", min=0, max=65535)]
TrustedProxies = Annotated[
    list[str] | None,
    option("trusted-proxies", "Who may make gateway checks; by default loopback.", metavar="CIDR"),
]
AdminPort = Annotated[int, option("admin-port", "For the console, the API and metrics.", min=0, max=65535)]
AdminToken = Annotated[
    str | None, option("admin-token", "By default one is made and kept in the state directory.")
]
ReadToken = Annotated[str | None, option("read-token", "A second token, which can only look.")]
LogFormat = Annotated[Literal["plain", "json"], option("log-format", "Of the log on standard error.")]
AllowFrom = Annotated[
    list[str] | None, option("allow-from", "Take decision requests only from this network.", metavar="CIDR")
]
MaxConnections = Annotated[int, option("max-connections", "On the decision ports, in all.", min=1)]
Timeout = Annotated[
    float, option("redis-timeout-ms", "Decide alone if Redis takes longer.", min=0.1, max=3_600_000)
]


def serve(
    context: typer.Context,
    redis: Redis = None,
    rules: Sources = None,
    export: Exports = None,
    namespace: Namespace = "default",
    host: Host = "127.0.0.1",
    port: Port = 18730,
    http_port: HttpPort = 18731,
    admin_port: AdminPort = 18732,
    admin_token: AdminToken = None,
    read_token: ReadToken = None,
    trusted_proxies: TrustedProxies = None,
    allow_from: AllowFrom = None,
    max_connections: MaxConnections = 20_000,
    state_dir: StateDir = None,
    redis_timeout_ms: Timeout = 15,
    log_format: LogFormat = "plain",
) -> None:
    """Run a token server."""
    if context.args:  # Not echoed, as it is most likely a URL with a password.
        raise ValueError("serve takes only options; put --redis or --rules before a URL or a file")
    set_up_logging(json_lines=log_format == "json")
    settings = Settings(
        redis=redis,
        sources=rules or (),
        exports=export or (),
        namespace=namespace,
        host=host,
        port=port,
        http_port=http_port,
        trusted_proxies=trusted_proxies or (),
        allow_from=allow_from or (),
        max_connections=max_connections,
        state_dir=state_dir or default_state_dir(),
        redis_timeout_ms=redis_timeout_ms,
    )
    with listen(host, admin_port, "--admin-port") as admin_listener, closing(Service(settings)) as service:
        admin = Admin(service, token=admin_token, read_token=read_token)
        service.run(
            on_ready=lambda: print(banner(service, admin_listener, admin.generated_token), flush=True),
            beside=lambda: admin.serve(admin_listener),
        )
