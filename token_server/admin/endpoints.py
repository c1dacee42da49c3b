"""The API's operations. Each runs on a worker thread, and is given the arguments that it names."""

import json

from token_server.admin import shapes
from token_server.admin.access import Role
from token_server.admin.changes import version_view
from token_server.admin.cluster import cluster_of
from token_server.admin.editor import Editor, Intent, number_of
from token_server.admin.entries import entries_of
from token_server.admin.figures import figures_of
from token_server.admin.lookout import Lookout
from token_server.admin.openapi import openapi_document
from token_server.admin.registry import Document, endpoint
from token_server.admin.usage import Accountant
from token_server.rules.reader import is_keyed, parse_document, read_data
from token_server.rules.schema import json_schema
from token_server.server.service import Service
from token_server.store.versions import Stored

NAMESPACE = "/v1/namespaces/{namespace}"


class Api:
    def __init__(self, service: Service) -> None:
        self._lookout = Lookout(service)
        self._editor = Editor(service.upkeep)
        self._accountant = Accountant(self._lookout, service.settings.redis)

    @endpoint("GET", "/v1/cluster")
    def cluster(self, role: Role) -> shapes.ClusterView:
        """Namespaces, nodes, clients, sources and problems together, with the caller's role."""
        return cluster_of(self._lookout, role)

    @endpoint("GET", "/v1/namespaces")
    def namespaces(self, role: Role) -> shapes.Namespaces:
        """Every namespace that has rules, clients or traffic."""
        return {"namespaces": self.cluster(role)["namespaces"]}

    @endpoint("GET", "/v1/nodes")
    def nodes(self, role: Role) -> shapes.Nodes:
        """Servers and embedded processes, with their mode and rule versions."""
        return {"nodes": self.cluster(role)["nodes"]}

    @endpoint("GET", "/v1/clients")
    def clients(self, role: Role) -> shapes.Clients:
        """Sentinel connections, by server, namespace and address."""
        return {"clients": self.cluster(role)["clients"]}

    @endpoint("GET", "/v1/sources")
    def sources(self, role: Role) -> shapes.Sources:
        """The health of each server's sources and exports."""
        return {"sources": self.cluster(role)["sources"]}

    @endpoint("GET", "/v1/problems")
    def problems(self, role: Role) -> shapes.Problems:
        """What is wrong, each with its fix."""
        return {"problems": self.cluster(role)["problems"]}

    @endpoint("GET", NAMESPACE + "/figures")
    def figures(self, namespace: str, query: shapes.Focus) -> shapes.Figures:
        """The last five minutes' decisions, on all nodes."""
        return figures_of(self._lookout, namespace, query)

    @endpoint("GET", NAMESPACE + "/quotas")
    def quotas(self, namespace: str) -> shapes.LongQuotas:
        """The usage of the busiest limits that last a minute or longer."""
        return self._accountant.long_quotas(namespace)

    @endpoint("POST", NAMESPACE + "/usage")
    def usage(self, namespace: str, body: shapes.Target) -> shapes.UsageView:
        """The usage of a resource, or of one of its values."""
        return self._accountant.usage(namespace, body, reset=False)

    @endpoint("POST", NAMESPACE + "/usage/reset", writes=True)
    def reset_usage(self, namespace: str, body: shapes.Target) -> shapes.UsageView:
        """Forget the usage of one value, or of a resource and all its values."""
        return self._accountant.usage(namespace, body, reset=True)

    @endpoint("GET", NAMESPACE + "/rules")
    def rules(self, namespace: str) -> Document:
        """The rules in the normal form, with their version as the ETag."""
        return _document(self._editor.newest(namespace))

    @endpoint("PUT", NAMESPACE + "/rules", writes=True)
    def replace_rules(self, intent: Intent, query: shapes.Replacing, document: bytes) -> shapes.Outcome:
        """Replace the rules: all of them with a document keyed by kind, or one kind with a bare list."""
        return self._replace(intent, query, document)

    def _replace(self, intent: Intent, query: shapes.Reading, document: bytes) -> shapes.Outcome:
        data = parse_document(document, source="")
        whole = (is_keyed(data) and query.kind is None) if query.whole is None else query.whole
        return self._editor.replace(intent, read_data(data, source="", kind=query.kind), whole=whole)

    @endpoint("PATCH", NAMESPACE + "/rules", writes=True)
    def edit_rules(self, intent: Intent, query: shapes.Changing, body: shapes.Edits) -> shapes.Outcome:
        """Add, replace or remove single rules, named by the keys of their entries."""
        return self._editor.edit(intent, body.edits)

    @endpoint("POST", NAMESPACE + "/rules/validate")
    def validate_rules(self, namespace: str, query: shapes.Reading, document: bytes) -> shapes.Outcome:
        """Check a document and say what it would change. Nothing is saved."""
        return self._replace(Intent(namespace, None, dry_run=True), query, document)

    @endpoint("GET", NAMESPACE + "/entries")
    def entries(self, namespace: str, query: shapes.Search) -> shapes.Entries:
        """Search the stored rules and embedded processes' own, in plain words."""
        stored = self._editor.newest(namespace)
        return entries_of(self._lookout, namespace, number_of(stored), self._editor.edition(stored), query)

    @endpoint("GET", NAMESPACE + "/versions")
    def history(self, namespace: str) -> shapes.History:
        """Who changed the rules, when and why; newest first."""
        return {"versions": list(map(version_view, self._editor.history(namespace)))}

    @endpoint("GET", NAMESPACE + "/versions/{version}")
    def version(self, namespace: str, version: int) -> Document:
        """One version's rules, in the normal form."""
        return _document(self._editor.version(namespace, version))

    @endpoint("POST", NAMESPACE + "/versions/{version}/rollback", writes=True)
    def roll_back(self, intent: Intent, version: int, query: shapes.Changing) -> shapes.Outcome:
        """Publish an earlier version's rules as a new version."""
        return self._editor.roll_back(intent, version)

    @endpoint("GET", NAMESPACE + "/diff")
    def diff(self, namespace: str, query: shapes.Span) -> shapes.Diff:
        """What changed from one version to another."""
        return self._editor.diff(namespace, query.old, query.new)

    @endpoint("POST", "/v1/flow-ids", writes=True)
    def new_flow_id(self) -> shapes.FlowId:
        """Assign a flowId that has never been assigned before."""
        return {"flowId": self._editor.new_flow_id()}

    @endpoint("GET", "/v1/rules.schema.json")
    def rules_schema(self) -> shapes.Fields:
        """The JSON Schema of rule documents."""
        return json_schema()

    @endpoint("GET", "/v1/openapi.json")
    def openapi(self) -> shapes.Fields:
        """This document."""
        return openapi_document()


def _document(stored: Stored | None) -> Document:
    # Rule by rule, as one call for all of them would keep the pump from deciding.
    kinds = (
        f'\n  "{kind}": [' + ",".join(f"\n    {json.dumps(rule)}" for rule in rules) + "\n  ]"
        for kind, rules in (stored.normal_form() if stored else {}).items()
    )
    return Document(number_of(stored), "{" + ",".join(kinds) + "\n}\n")
