"""The API's requests and replies. The OpenAPI document is made from these."""

from typing import Annotated, Any, Literal, TypedDict

from pydantic import BaseModel, ConfigDict, Field

from token_server.rules.enums import Kind
from token_server.rules.fields import java_name
from token_server.store.publishing import MAX_NOTE_LENGTH

MAX_VERSION = 10**15
MAX_EDITS = 1000

Fields = dict[str, Any]
Text = Annotated[str, Field(max_length=4096)]
Note = Annotated[str, Field(max_length=MAX_NOTE_LENGTH)]
VersionNumber = Annotated[int, Field(ge=0, le=MAX_VERSION)]
PageSize = Annotated[int, Field(ge=1, le=1000)]


class Input(BaseModel):
    model_config = ConfigDict(extra="forbid", alias_generator=java_name)


class Notes(Input):
    message: Note = Field("", description="Why, for the history.")
    author: Note = Field("", description="Who, for the history; by default the client's address.")


class Reading(Input):
    kind: Kind | None = Field(None, description="The kind of a bare list, if it cannot be inferred.")
    whole: bool | None = Field(
        None,
        description="Empty the kinds that the document does not hold. "
        "By default true if it is keyed by kind and `kind` is not given.",
    )


class Replacing(Reading, Notes):
    pass


class Changing(Notes):
    dry_run: bool = Field(False, description="Say what would change, and save nothing.")


class Search(Input):
    q: Text = Field("", description="Words that must all be in a rule's description.")
    kind: Kind | None = None
    offset: Annotated[int, Field(ge=0, le=10**6)] = 0
    limit: PageSize = 100


class Span(Input):
    old: VersionNumber = Field(alias="from", description="0 stands for no rules.")
    new: VersionNumber | None = Field(None, alias="to", description="By default the newest.")


class Focus(Input):
    resource: Text | None = Field(None, description="Whose series to give; by default the namespace's.")
    q: Text = Field("", description="Text that each listed resource must hold.")
    limit: PageSize = 20


class Edit(Input):
    """With no key it adds a rule, and with no rule it removes one."""

    kind: Kind
    key: Text | None = None
    rule: Fields | None = None


class Edits(Input):
    edits: Annotated[list[Edit], Field(max_length=MAX_EDITS)]


class Target(Input):
    """In a body rather than the URL, as a value can be a secret."""

    resource: Text
    value: Text | None = Field(None, description="One value of the resource's per-value rules.")
    origin: Text | None = Field(None, description="Only the rules that apply to this caller.")


class FaultView(TypedDict):
    message: str
    kind: str | None
    index: int | None
    rule: str | None
    field: str | None


class Error(TypedDict):
    error: str
    faults: list[FaultView]


class Entry(TypedDict):
    """In `rule`, an integer that JavaScript would round is written as a string."""

    kind: str
    key: str
    name: str
    text: str
    scope: Literal["cluster", "process"] | None
    shadow: bool
    rule: Fields


class OwnEntry(Entry):
    nodes: int
    overridden: bool
    masked: bool


class SourceBrief(TypedDict):
    name: str
    kinds: list[str]
    writable: bool


class Entries(TypedDict):
    version: int
    total: int
    counts: dict[str, int]
    entries: list[Entry]
    sources: list[SourceBrief]
    totalOwn: int
    own: list[OwnEntry]


class ChangeView(TypedDict):
    kind: str
    before: Entry | None
    after: Entry | None
    fields: list[str]
    resetsUsage: bool


class Outcome(TypedDict):
    version: int
    previous: int
    changed: bool
    saved: bool
    changes: list[ChangeView]
    totalChanges: int
    warnings: list[str]


Diff = TypedDict("Diff", {"from": int, "to": int, "changes": list[ChangeView], "totalChanges": int})


class VersionView(TypedDict):
    version: int
    time: float
    author: str
    message: str
    source: str | None
    digest: str


class History(TypedDict):
    versions: list[VersionView]


class FlowId(TypedDict):
    flowId: int


class Quota(TypedDict):
    resource: str
    kind: str
    text: str
    used: int
    limit: int
    remaining: int
    resetAfter: float | None


class LongQuotas(TypedDict):
    """`total` counts resources, each of which can have several quotas."""

    total: int
    quotas: list[Quota]


class UsageView(TypedDict):
    quotas: list[Quota]
    mask: str | None


class Series(TypedDict):
    admitted: list[int]
    refused: list[int]
    shadowRefused: list[int]


class Totals(TypedDict):
    admitted: int
    refused: int
    shadowRefused: int


class RuleFigures(TypedDict):
    resource: str
    kind: str
    text: str
    shadow: bool
    admitted: int
    refused: int


class ResourceFigures(Totals):
    resource: str
    admittedPerSecond: float
    refusedPerSecond: float
    limitPerSecond: float | None
    rules: list[RuleFigures]


class RefusedValue(TypedDict):
    resource: str
    kind: str
    value: str
    masked: bool
    refused: int


class BreakerView(TypedDict):
    resource: str
    text: str
    open: int
    halfOpen: int
    closed: int


class Figures(TypedDict):
    start: int
    seconds: int
    series: Series
    totals: Totals
    limitPerSecond: float | None
    totalResources: int
    resources: list[ResourceFigures]
    shadow: list[RuleFigures]
    values: list[RefusedValue]
    breakers: list[BreakerView]


class NamespaceView(TypedDict):
    name: str
    version: int
    rules: int
    nodes: int
    clients: int
    admittedPerSecond: float
    refusedPerSecond: float


class NodeView(TypedDict):
    id: str
    kind: Literal["server", "embedded"]
    host: str
    pid: int
    release: str
    started: float
    self: bool
    mode: Literal["global", "fallback", "standalone"]
    address: str | None
    versions: dict[str, int]
    connections: int
    ownRules: int


class Client(TypedDict):
    node: str
    namespace: str | None
    address: str
    connections: int


class Source(SourceBrief):
    node: str
    namespace: str
    ok: bool
    error: str | None
    lastRead: float | None
    export: bool


class Problem(TypedDict):
    code: str
    severity: Literal["error", "warning", "info"]
    namespace: str | None
    summary: str
    fix: str


class Namespaces(TypedDict):
    namespaces: list[NamespaceView]


class Nodes(TypedDict):
    nodes: list[NodeView]


class Clients(TypedDict):
    clients: list[Client]


class Sources(TypedDict):
    sources: list[Source]


class Problems(TypedDict):
    problems: list[Problem]


class RedisView(TypedDict):
    name: str
    reachable: bool


class ClusterView(Namespaces, Nodes, Clients, Sources, Problems):
    role: str
    time: float
    release: str
    defaultNamespace: str
    redis: RedisView | None
    fallback: bool
