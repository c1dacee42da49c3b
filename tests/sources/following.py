"""A feed, with a record of what it hands over and what it logs."""

import json
import logging
import threading

from tests.support.programs import wait_until
from tests.support.token_server import run_command
from token_server.rules.models import Kind
from token_server.sources.feed import Feed

PASSWORD = "s3cr/t@pa:ss"
QUOTED_PASSWORD = "s3cr%2Ft%40pa%3Ass"


def document(**counts):
    return json.dumps([{"resource": resource, "count": count} for resource, count in counts.items()])


def counts_of(rules, kind=Kind.FLOW):
    return {rule.resource: rule.count for rule in rules[kind]} if kind in rules else None


def rules_command(redis_server, *arguments):
    done = run_command("rules", *arguments, "--redis", redis_server.url)
    assert done.returncode == 0, done.stderr
    return done.stdout


def history(redis_server):
    return json.loads(rules_command(redis_server, "history", "--json"))


def source_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("token-server source")]


class Following:
    def __init__(self, locations, caplog, on_update=lambda update: None, **options):
        self.updates = []
        self._caplog = caplog

        def record(update):
            on_update(update)
            self.updates.append(update)

        self.feed = Feed(locations, "shop", record, **options)

    @property
    def rules(self):
        return self.updates[-1].rules if self.updates else {}

    @property
    def health(self):
        return self.feed.health()[0]

    @property
    def warnings(self):
        return [record.getMessage() for record in self._caplog.records if record.levelno >= logging.WARNING]

    @property
    def everything_shown(self):
        return f"{self._caplog.text} {self.feed.health()} {[update.source for update in self.updates]}"

    def wait_for(self, **counts):
        wait_until(lambda: counts_of(self.rules) == counts, what=f"the counts {counts}")

    def wait_for_error(self, words="", index=0):
        def error():
            text = self.feed.health()[index].last_error
            return text if text and words in text and self.warnings else None

        return wait_until(error, what=f"an error with {words!r}")

    def wait_until_well(self):
        wait_until(lambda: all(health.ok for health in self.feed.health()), what="every source to be well")

    def wait_for_reads(self, reads=2, index=0):
        """Wait for reads that began after this call, so that a test can assert that they changed nothing."""
        for _ in range(reads + 1):
            last = self.feed.health()[index].last_read
            wait_until(lambda last=last: self.feed.health()[index].last_read != last, what="another read")
