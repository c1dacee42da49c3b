"""The console in a real browser, against a real server and Redis. It is one module so that it is one browser."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.console.browsing import ADMIN_TOKEN, READ_TOKEN, TOKENS
from tests.support import wire
from tests.support.programs import wait_until
from tests.support.token_server import PATIENT
from token_server import Limiter

pytestmark = pytest.mark.xdist_group("console")

PAGES = ["Overview", "Rules", "History", "Cluster", "Problems"]
MARKUP = "<img src=x onerror=alert(1)>"
HUGE_FLOW_ID = 2**63 - 25  # No double holds it.

DRAWS_RED = """() => {
  const canvas = document.querySelector("canvas");
  const pixels = canvas?.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data ?? [];
  return pixels.some((red, at) => at % 4 === 0 && red > 2 * pixels[at + 1] && pixels[at + 3] > 128);
}"""


def counts(row):
    """The cells of a resource's row that hold its admitted and its refused calls."""
    return row.locator("[data-label=Admitted], [data-label=Refused]")


def test_a_rule_is_created_seen_refusing_edited_and_rolled_back(console):
    page = console.page
    console.open("overview")
    expect(console.region("Resources")).to_contain_text("Nothing is limited yet")
    assert not page.evaluate(DRAWS_RED)

    console.go("Rules")
    console.new_rule("Flow")
    console.enter({"Resource": "orders", "Limit": "30", "Per": "Hour, sliding"})
    flow_id = int(console.field("flowId").input_value())
    console.click("Review")
    expect(console.region("Your change")).to_contain_text("30 an hour across the cluster")
    assert console.stored() == {}
    console.enter({"Why": "Protect the database", "Your name": "on-call"})
    console.save(1)
    expect(console.rows("Stored rules")).to_contain_text(
        [re.compile("orders.*30 an hour.*Across the cluster")]
    )

    client = console.server.connect(console.namespace)
    wait_until(lambda: client.flow(flow_id).status is wire.Status.OK)
    assert client.admitted(wire.flow(flow_id), 99) == 29
    console.go("Overview")
    expect(counts(console.rows("Resources"))).to_have_text(["30", "70"])
    expect(page.get_by_role("img", name="30 admitted and 70 refused")).to_be_visible()
    wait_until(lambda: page.evaluate(DRAWS_RED), what="refusals on the chart")
    expect(console.region("Quotas")).to_contain_text("30 of 30")

    console.go("Rules")
    console.click("Edit orders")
    console.enter({"Limit": "45"})
    console.click("Review")
    expect(console.region("Your change")).to_contain_text("count: 30 → 45")
    console.save(2)
    wait_until(lambda: client.flow(flow_id).status is wire.Status.OK)
    assert client.admitted(wire.flow(flow_id), 99) == 14

    console.go("History")
    versions = console.region("Versions").locator("ol > li")
    expect(versions).to_contain_text(["count: 30 → 45", re.compile("Protect the database.*on-call")])
    page.get_by_role("button", name="Roll back to version 1").dblclick()
    expect(versions).to_contain_text(["count: 45 → 30", "v2", "v1"])
    assert console.stored()["flow"][0]["count"] == 30
    assert console.request("GET", "rules").headers["ETag"] == '"3"'


def test_a_conflict_shows_the_other_change_and_keeps_both(console):
    console.push({"flow": [{"resource": "orders", "count": 10}]})
    console.open("rules")
    console.click("Edit orders")
    console.enter({"Limit": "25"})
    console.click("Review")
    console.enter({"Why": "More room"})
    theirs = [{"resource": "orders", "count": 10, "onRedisFailure": "deny"}, {"resource": "mail", "count": 1}]
    console.push({"flow": theirs}, author="deploy", message="Fail closed")

    console.click("Save as version 2")
    expect(console.region("Their change")).to_contain_text("Version 2 by deploy: Fail closed")
    expect(console.region("Their change")).to_contain_text('onRedisFailure: "local" → "deny"')
    expect(console.field("Why")).to_have_value("More room")
    assert console.stored()["flow"][0]["count"] == 10
    console.click("Back")
    expect(console.field("Limit")).to_have_value("25")
    console.click("Review")
    console.save(3)
    orders, mail = console.stored()["flow"]
    assert (orders["count"], orders["onRedisFailure"], mail["resource"]) == (25, "deny", "mail")


def test_an_edit_outlives_the_removal_of_its_rule(console):
    console.push({"flow": [{"resource": "orders", "count": 10}]})
    console.open("rules")
    console.click("Edit orders")
    console.enter({"Limit": "25"})
    console.push({"flow": []})
    console.click("Review")
    expect(console.region("Their change")).to_contain_text("Removed")
    expect(console.region("Your change")).to_contain_text("Added")
    console.save(3)
    assert [rule["count"] for rule in console.stored()["flow"]] == [25]

    console.click("Edit orders")
    console.click("Remove rule")
    console.save(4)
    assert not console.stored().get("flow")


def test_every_kind_has_a_form(console):
    forms = {
        "Flow": {
            "Resource": "mail",
            "Limit": "20",
            "Over the limit": "Pace evenly",
            "Counted": "In each process",
        },
        "Per value": {"Resource": "search", "Limit": "5", "Per": "Calendar day", "Time zone": "Asia/Tokyo"},
        "Breaker": {"Resource": "bank", "Opens on": "The share of errors", "Share of errors (0 to 1)": "0.5"},
        "Authority": {
            "Resource": "refunds",
            "Effect": "Refuse these callers",
            "Callers": "a, b",
            "Shadow": True,
        },
        "System": {"CPU use (0 to 1)": "0.8"},
        "API group": {"Name": "public", "Path": "/v1/**", "Matched": "As an Ant pattern (/v1/**)"},
        "HTTP limit": {
            "Route or API group": "public",
            "Limit": "9",
            "For": "Each value of a header",
            "Header": "Key",
        },
    }
    console.open("rules")
    for version, (kind, values) in enumerate(forms.items(), 1):
        console.new_rule(kind)
        console.enter(values)
        console.click("Review")
        console.save(version)
        expect(console.rows("Stored rules")).to_have_count(version)
    for words in [
        "20 a second in each process, evenly paced, waiting up to 500 ms",
        "5 a calendar day (Asia/Tokyo) for each value of argument 0 across the cluster, flowId",
        "opens for 10 seconds when more than 50% of calls fail",
        "refuses a, b, shadow",
        "above 80% CPU",
        "9 a second for each value of header Key across the cluster",
        "the path /v1/** (Ant)",
    ]:
        expect(console.region("Stored rules")).to_contain_text(words)


def test_faults_stand_beside_their_fields(console):
    console.open("rules")
    console.new_rule("Per value")
    console.click("Add exception")
    console.enter({"Limit": "-1", "Value": "partner", "Its limit": "many"})
    console.click("Review")
    expect(console.field("Resource")).to_have_accessible_description(re.compile("required"))
    expect(console.field("Resource")).to_be_focused()
    expect(console.panel.locator("[aria-invalid=true]")).to_have_count(3)
    expect(console.field("Its limit")).to_have_attribute("aria-invalid", "true")

    console.enter({"Resource": "search", "Limit": "1", "Its limit": "9", "Per": "Number of seconds…"})
    console.click("Review")
    expect(console.panel.locator("[aria-invalid=true]")).to_have_count(1)
    expect(console.field("Window (seconds)")).to_be_focused()

    console.page.once("dialog", lambda question: question.dismiss())
    console.click("Close")
    expect(console.field("Value")).to_have_value("partner")


def test_an_edit_changes_nothing_else_even_a_huge_flow_id(console):
    config = {"flowId": HUGE_FLOW_ID, "thresholdType": 0, "windowIntervalMs": 5000, "sampleCount": 5}
    console.push(
        {"flow": [{"resource": "orders", "count": 10, "warmUpPeriodSec": 7, "clusterConfig": config}]}
    )
    [before] = console.stored()["flow"]
    console.open("rules")
    console.click("Edit orders")
    expect(console.field("flowId")).to_have_value(str(HUGE_FLOW_ID))
    console.enter({"Limit": "11"})
    console.click("Review")
    console.save(2)
    assert console.stored()["flow"] == [before | {"count": 11}]

    expect(console.rows("Stored rules")).to_contain_text(["11 a second"])
    with console.page.expect_download() as download:
        console.click("Export")
    exported = json.loads(download.value.path().read_text())
    assert exported == console.stored()
    assert exported["flow"][0]["clusterConfig"]["flowId"] == HUGE_FLOW_ID


def test_fields_that_an_edit_hides_stop_counting(console):
    console.push(
        {"flow": [{"resource": "mail", "count": 10, "durationInSec": 90, "controlBehavior": "pace"}]}
    )
    console.open("rules")
    console.click("Edit mail")
    expect(console.field("Window (seconds)")).to_have_value("90")
    console.enter({"Per": "Calendar month"})
    console.click("Assign a flowId")
    expect(console.field("flowId")).to_have_value(re.compile(r"\d+"))
    console.click("Review")
    expect(console.region("Your change")).to_contain_text(
        "10 a calendar month (UTC) across the cluster, flowId"
    )


def test_an_import_is_checked_and_reviewed_first(console, tmp_path):
    console.push({"authority": [{"resource": "refunds", "limitApp": "billing"}]})
    console.open("rules")
    console.click("Import")
    console.enter({"Or paste the document": "flow:\n  - resource: orders\n"})
    console.click("Review")
    expect(console.panel.get_by_role("alert")).to_contain_text("flow rule 1 (orders): count")

    sentinel = [
        {"resource": "订单", "count": 5, "clusterMode": True, "clusterConfig": {"flowId": HUGE_FLOW_ID - 1}}
    ]
    (tmp_path / "rules.json").write_text(json.dumps(sentinel, ensure_ascii=False), encoding="utf-16")
    console.field("File").set_input_files(tmp_path / "rules.json")
    console.click("Review")
    expect(console.region("Your change")).to_contain_text("订单")
    console.push({"system": [{"qps": 5}]})
    console.click("Save as version 2")
    expect(console.region("Their change")).to_contain_text("system")
    console.save(3)
    stored = console.stored()
    assert stored["flow"][0]["clusterConfig"]["flowId"] == HUGE_FLOW_ID - 1
    assert len(stored["authority"]) == len(stored["system"]) == 1


def test_search_copes_with_ten_thousand_rules(console):
    console.push({"flow": [{"resource": f"route-{number:05}", "count": 5} for number in range(10_000)]})
    console.open("rules")
    expect(console.rows("Stored rules")).to_have_count(100)
    console.click("Next")
    expect(console.region("Stored rules")).to_contain_text("101 to 200 of 10,000")
    console.page.get_by_label("Search rules").fill("ROUTE-09876")
    expect(console.rows("Stored rules")).to_have_text([re.compile("route-09876")])
    console.page.reload()
    expect(console.rows("Stored rules")).to_have_text([re.compile("route-09876")])


def test_markup_stays_text_and_every_page_fits_a_phone(console):
    page, long_name = console.page, "x" * 150
    rule = {
        "resource": MARKUP,
        "paramIdx": 0,
        "count": 0,
        "showValues": True,
        "clusterConfig": {"flowId": 501},
    }
    rules = {"param-flow": [rule], "flow": [{"resource": long_name, "count": 5, "period": "day"}]}
    console.push(rules, author=MARKUP, message=MARKUP)
    client = console.server.connect(MARKUP)
    wait_until(lambda: client.param(501, MARKUP).status is wire.Status.BLOCKED)
    page.set_viewport_size({"width": 360, "height": 740})
    console.open("overview")
    regions = ["Most refused values", "Stored rules", "Versions", "Java clients", "Problems"]
    for title, region in zip(PAGES, regions, strict=True):
        console.go(title)
        expect(console.region(region)).to_contain_text(MARKUP)
        expect(page.locator("main img")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, title
    console.go("Rules")
    console.click(f"Edit {MARKUP}")
    expect(console.field("Resource")).to_have_value(MARKUP)


def test_an_embedded_process_is_seen_and_overridden(console, shared_redis):
    rules = {
        "flow": [
            {"resource": "thumbnails", "count": 2, "durationInSec": 3600},
            {"resource": "catalog", "count": 500},
            {"resource": "preview", "count": 1, "durationInSec": 3600, "shadow": True},
        ],
        "degrade": [{"resource": "bank", "grade": 2, "count": 0, "timeWindow": 600, "minRequestAmount": 1}],
    }
    with Limiter(
        shared_redis.url, namespace=console.namespace, rules=rules, redis_timeout_ms=20_000
    ) as limiter:
        for _ in range(5):
            limiter.acquire("thumbnails")
            limiter.acquire("preview")
            limiter.acquire("catalog")
        with pytest.raises(ZeroDivisionError), limiter.entry("bank"):
            _ = 1 / 0
        console.open("overview")
        expect(counts(console.rows("Resources").filter(has_text="thumbnails"))).to_have_text(["2", "3"])
        expect(console.rows("Shadow rules").locator("[data-label='Would refuse']")).to_have_text("4")
        expect(console.region("Circuit breakers")).to_contain_text("Open on 1 node")
        console.click("catalog")
        expect(console.region("Traffic")).to_contain_text("Limit 500")
        expect(console.page.get_by_role("img", name="5 admitted and 0 refused")).to_be_visible()
        console.go("Cluster")
        expect(console.region("Nodes")).to_contain_text("Embedded")

        console.go("Rules")
        console.click("Override thumbnails")
        console.enter({"Limit": "50"})
        console.click("Review")
        console.save(1)
        expect(console.region("Embedded processes' own rules")).to_contain_text("Overridden")
        assert wait_until(lambda: limiter.acquire("thumbnails")).remaining == 47


def override_with_the_real_value(console, redis, rules, label):
    """Return the stored rules, once the form has refused the mask in the field of that `label`."""
    with Limiter(redis.url, namespace=console.namespace, rules=rules):
        console.open("rules")
        console.click("Override search")
    console.click("Review")
    expect(console.field(label)).to_have_accessible_description(re.compile("is a mask"))
    console.enter({label: "key-1"})
    console.click("Review")
    console.save(1)
    return console.stored()


def test_an_override_never_stores_a_mask_as_a_value(console, shared_redis):
    exceptions = [{"object": "key-1", "count": 9}]
    rule = {"resource": "search", "paramIdx": 0, "count": 1, "paramFlowItemList": exceptions}
    stored = override_with_the_real_value(console, shared_redis, {"param-flow": [rule]}, "Value")
    assert stored["param-flow"][0]["paramFlowItemList"][0]["object"] == "key-1"


def test_an_override_never_stores_a_mask_as_a_pattern(console, shared_redis):
    item = {"parseStrategy": 2, "fieldName": "x-key", "pattern": "key-1"}
    rules = {"gw-flow": [{"resource": "search", "count": 1, "paramItem": item}]}
    stored = override_with_the_real_value(console, shared_redis, rules, "Only values that match")
    assert stored["gw-flow"][0]["paramItem"]["pattern"] == "key-1"


def test_a_rollback_that_would_reset_usage_asks_first(console):
    console.push({"flow": [{"resource": "orders", "count": 10, "period": "day"}]})
    console.push({"flow": [{"resource": "orders", "count": 10, "period": "month"}]})
    console.open("history")
    console.click("Roll back to version 1")
    expect(console.region("Your change")).to_contain_text("Usage starts from zero")
    console.save(3)
    assert console.stored()["flow"][0]["period"] == "day"


def test_usage_is_looked_up_and_reset(console):
    rule = {
        "resource": "search",
        "paramIdx": 0,
        "count": 3,
        "durationInSec": 3600,
        "clusterConfig": {"flowId": 601},
    }
    console.push({"param-flow": [rule]})
    client = console.server.connect(console.namespace)
    wait_until(lambda: client.param(601, "secret-key").status is wire.Status.BLOCKED)
    console.open("overview")
    mask = console.rows("Most refused values").locator("code").inner_text()
    assert "secret-key" not in console.page.content()

    console.click("Look up usage")
    console.enter({"Resource": "search", "Value": "secret-key"})
    console.click("Look up")
    expect(console.panel).to_contain_text(re.compile(f"{mask}.*3 of 3"))
    console.page.once("dialog", lambda question: question.accept())
    console.click("Reset usage")
    expect(console.panel).to_contain_text("0 of 3")
    wait_until(lambda: client.param(601, "secret-key").status is wire.Status.OK)


def test_the_quotas_say_how_many_resources_are_left_out(console):
    names, periods = [f"report-{number}" for number in range(60)], ("day", "month")
    console.push({"flow": [{"resource": n, "count": 5, "period": each} for n in names for each in periods]})
    console.open("overview")
    expect(console.rows("Quotas")).to_have_count(100)
    expect(console.region("Quotas")).to_contain_text("The 50 busiest of 60 resources.")


def test_tokens_and_the_theme(console):
    page = console.page
    console.push({"flow": [{"resource": "orders", "count": 10}]})
    page.goto(f"{console.url}#/rules?ns={console.namespace}")
    page.get_by_label("Token").fill("wrong")
    console.click("Sign in")
    expect(page.get_by_label("Token")).to_have_accessible_description(re.compile("does not know"))
    page.get_by_label("Token").fill(READ_TOKEN)
    console.click("Sign in")
    expect(console.rows("Stored rules")).to_have_count(1)
    expect(page.get_by_role("button", name=re.compile("New rule|Import|Edit"))).to_have_count(0)

    console.click("Switch between light and dark")
    page.reload()
    expect(page.locator("html")).to_have_css("background-color", "rgb(14, 17, 20)")
    console.click("Sign out")
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0

    page.goto(f"{console.url}#token={ADMIN_TOKEN}")
    expect(page.get_by_role("navigation")).to_be_visible()
    assert "token" not in page.url


def test_a_namespace_with_an_awkward_name_gets_its_first_rule(console):
    name = "shop/eu?a=1&b #2 50%"
    console.open("rules")
    console.page.once("dialog", lambda question: question.accept(name))
    console.page.get_by_label("Namespace").select_option(label="Another…")
    expect(console.page).to_have_title(f"Rules · {name} · token-server")
    console.new_rule("System")
    console.enter({"Calls a second": "5"})
    console.click("Review")
    console.save(1)
    console.namespace = name
    assert console.stored()["system"][0]["qps"] == 5


def test_a_rule_is_edited_by_keyboard_alone(console):
    page, keys = console.page, console.page.keyboard
    console.push({"flow": [{"resource": "orders", "count": 10}]})
    console.open("rules")
    edit = page.get_by_role("button", name="Edit orders")
    expect(edit).to_be_visible()
    wait_until(lambda: keys.press("Tab") or edit.evaluate("button => button === document.activeElement"))
    keys.press("Enter")
    keys.press("Tab")
    keys.type("77\n")
    expect(console.field("Why")).to_be_focused()
    keys.type("Typed\n")
    expect(console.rows("Stored rules")).to_contain_text(["77 a second"])
    expect(edit).to_be_focused()


def test_redis_going_away_and_coming_back(console_of, redis_server, start_server):
    console = console_of(start_server("--redis", redis_server.url, *PATIENT, *TOKENS))
    banner = console.page.get_by_text("Redis is away.", exact=True)
    console.push({"flow": [{"resource": "orders", "count": 10}]})
    console.open("rules")
    console.click("Edit orders")
    console.enter({"Limit": "20"})
    console.click("Review")
    expect(console.region("Your change")).to_be_visible()

    redis_server.kill()
    expect(banner).to_be_visible()
    console.click("Save as version 2")
    expect(console.panel.get_by_role("alert")).to_contain_text("Redis")
    redis_server.start()
    expect(banner).to_be_hidden()
    console.save(2)

    redis_server.kill()
    console.go("Cluster")
    expect(console.region("Nodes")).to_contain_text("Fallback")
    console.go("Rules")
    expect(console.rows("Stored rules")).to_contain_text(["20 a second"])
    console.server.kill()
    expect(console.page.get_by_text("Not live.")).to_be_visible()


def test_a_single_node_with_a_file_and_its_problems(console_of, start_server):
    server = start_server(*TOKENS, rules={"flow": [{"resource": "orders", "count": 10}]})
    console = console_of(server)
    console.open("rules")
    console.click("Edit orders")
    expect(console.panel).to_contain_text(re.compile(r"rules\.json, whose next change will replace"))
    console.page.keyboard.press("Escape")

    console.go("Cluster")
    expect(console.region("Nodes")).to_contain_text("Standalone")
    expect(console.region("Sources")).to_contain_text("Healthy")
    server.rules_file.write_text("{")
    expect(console.region("Sources")).to_contain_text("Failing")

    server.connect("default").flow(4242)
    console.go("Problems")
    problem = console.region("Problems").get_by_role("listitem").filter(has_text="4242")
    problem.get_by_role("link", name="Open rules").click()
    expect(console.rows("Stored rules")).to_have_count(1)
