"""The console as a test sees it: a real server, a page in Chromium, and the API beside it."""

import re
from urllib.parse import quote, urlencode

from playwright.sync_api import expect

ADMIN_TOKEN = "admin+token/for=tests"
READ_TOKEN = "read-token-for-tests"
TOKENS = ("--admin-token", ADMIN_TOKEN, "--read-token", READ_TOKEN)


class Console:
    """One namespace of `server`. The API's methods play the part of another operator."""

    def __init__(self, page, client, server, namespace):
        self._client = client
        self.page = page
        self.server = server
        self.namespace = namespace
        self.url = f"http://127.0.0.1:{server.port_of('Console')}/"
        self.panel = page.get_by_role("dialog")

    def open(self, name, token=ADMIN_TOKEN):
        """Follow the banner's link, then go to a page."""
        self.page.goto(f"{self.url}#{urlencode({'token': token})}")
        expect(self.page.get_by_role("navigation")).to_be_visible()
        self.page.goto(f"{self.url}#/{name}?{urlencode({'ns': self.namespace})}")
        expect(self.page).to_have_title(f"{name.title()} · {self.namespace} · token-server")

    def go(self, title):
        self.page.get_by_role("navigation").get_by_role("link", name=title).click()

    def click(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def field(self, label):
        return self.panel.get_by_label(label, exact=True)

    def region(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def rows(self, region):
        return self.region(region).locator("tbody tr")

    def new_rule(self, kind):
        self.click("New rule")
        self.panel.get_by_role("button", name=re.compile(f"^{kind} ")).click()

    def enter(self, values):
        for label, value in values.items():
            field = self.field(label)
            if isinstance(value, bool):
                field.set_checked(value)
            elif field.evaluate("element => element.tagName") == "SELECT":
                field.select_option(label=value)
            else:
                field.fill(value)

    def save(self, version):
        self.click(f"Save as version {version}")
        expect(self.page.get_by_role("status")).to_have_text(f"Saved as version {version}.")
        expect(self.panel).to_have_count(0)

    def request(self, method, path, headers=None, **options):
        url = f"{self.url}v1/namespaces/{quote(self.namespace, safe='')}/{path}"
        headers = {"Authorization": f"Bearer {ADMIN_TOKEN}", **(headers or {})}
        return self._client.request(method, url, headers=headers, **options).raise_for_status()

    def stored(self):
        return self.request("GET", "rules").json()

    def push(self, rules, **note):
        version = self.request("GET", "rules").headers["ETag"]
        self.request("PUT", "rules", {"If-Match": version}, json=rules, params={"whole": False, **note})
