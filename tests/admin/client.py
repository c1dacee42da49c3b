"""A client of the management API."""

from urllib.parse import quote

import httpx

from tests.support.programs import wait_until

TOKEN, READ_TOKEN = "admin-secret", "read-secret"
TOKENS = ("--admin-token", TOKEN, "--read-token", READ_TOKEN)


class Api(httpx.Client):
    """A path with no leading slash is within `namespace`."""

    def __init__(self, server, namespace="default", token=TOKEN):
        self.server, self.namespace = server, namespace
        self.url = f"http://127.0.0.1:{server.port_of('Console')}"
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        super().__init__(base_url=self.url, headers=headers, timeout=60, trust_env=False, verify=False)

    def build_request(self, method, url, **options):
        if not url.startswith("/"):
            url = f"/v1/namespaces/{quote(self.namespace, safe='')}/{url}"
        return super().build_request(method, url, **options)

    def read(self, path, **query):
        return ok(self.get(path, params=query))

    def save(self, rules, version="*", **query):
        return self.put("rules", json=rules, params=query, headers={"If-Match": str(version)})

    def edit(self, *edits, version="*", **query):
        return self.patch("rules", json={"edits": edits}, params=query, headers={"If-Match": str(version)})

    def acquire(self, resource, **fields):
        """Whether the server's HTTP port allows a call."""
        url = f"{self.server.http_url}/v1/namespaces/{quote(self.namespace, safe='')}/acquire"
        return httpx.post(url, json={"resource": resource, **fields}, trust_env=False).json()["allowed"]

    def wait_for(self, path, condition, **query):
        """Return the first reply that meets `condition`."""
        replies = []

        def look():
            replies[:] = [self.read(path, **query)]
            return condition(replies[0])

        try:
            wait_until(look, 30, interval=0.1)
        except AssertionError:
            raise AssertionError({**replies[0], "series": "..."} if replies else path) from None
        return replies[0]

    def wait_for_totals(self, admitted, refused, shadow_refused=0, **query):
        totals = {"admitted": admitted, "refused": refused, "shadowRefused": shadow_refused}
        return self.wait_for("figures", lambda figures: figures["totals"] == totals, **query)

    def problems(self, code):
        return [each for each in self.read("/v1/problems")["problems"] if each["code"] == code]

    def wait_for_problem(self, code):
        return wait_until(lambda: self.problems(code), 30, what=code, interval=0.1)[0]


def ok(response):
    assert response.status_code == 200, response.text
    return response.json()


def fields(response, status):
    """The fields that an error names."""
    assert response.status_code == status, response.text
    return [fault["field"] for fault in response.json()["faults"]]
