import json
import os
import subprocess
from pathlib import Path

from tests.admin.client import TOKEN
from tests.support.documents import flow_rule, param_rule
from tests.support.token_server import COMMAND

EXAMPLES = os.environ.get("API_EXAMPLES", "10")  # For each operation.
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_schemathesis_finds_no_5xx_and_no_reply_that_breaks_the_document(redis_server, start_api, tmp_path):
    rules = {"flow": [flow_rule(1, 5, period="day")], "param-flow": [param_rule(2, 5)]}
    api = start_api("--redis", redis_server.url, rules=rules)
    (tmp_path / "openapi.json").write_text(json.dumps(api.read("/v1/openapi.json")))
    any_version = '[parameters]\n"header.If-Match" = "*"'  # Or no write gets in.
    (tmp_path / "schemathesis.toml").write_text(any_version)
    command = [Path(COMMAND).with_name("schemathesis"), "run", "openapi.json", "--url", api.url]
    command += ["--header", f"Authorization: Bearer {TOKEN}", "--checks", CHECKS, "--max-examples", EXAMPLES]
    command += ["--phases", "examples,fuzzing", "--generation-deterministic"]
    command += ["--suppress-health-check", "all"]
    finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "Traceback" not in api.server.log
    assert api.server.log.count("is at version") > 1
