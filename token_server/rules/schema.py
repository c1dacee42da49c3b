"""The JSON Schema of rule documents, for editors. `python -m token_server.rules.schema` prints it."""

import json
from enum import IntEnum
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from token_server.rules.fields import choice_name
from token_server.rules.models import MODELS

_DESCRIPTIONS = {
    "resource": "The name that callers ask for, a route or an API group. Case matters.",
    "count": "The threshold.",
    "regex": "Whether resource is a regular expression, which must match the whole name.",
    "limitApp": 'One caller, "default" or "other". An authority rule lists callers, with commas.',
    "clusterMode": "Count across all nodes. By default true when keyed by kind, and false in a bare list.",
    "shadow": "Report what the rule would refuse, and refuse nothing.",
    "durationInSec": "The seconds that count is for.",
    "intervalSec": "The seconds that count is for.",
    "timezone": "The IANA time zone in which each period starts.",
    "refResource": "The related resource, or the entrance of the chain.",
    "warmUpPeriodSec": "The seconds that a cold rule takes to reach count.",
    "maxQueueingTimeMs": "The longest that a paced call may wait.",
    "maxQueueingTimeoutMs": "The longest that a paced request may wait.",
    "paramIdx": "The argument to count by, from 0. A negative one counts from the end.",
    "burstCount": "Tokens that may be saved up beyond count.",
    "burst": "Tokens that may be saved up beyond count.",
    "paramFlowItemList": "Values that have a count of their own.",
    "showValues": "Let the values that are counted appear unmasked in the console.",
    "timeWindow": "The seconds that the breaker stays open.",
    "minRequestAmount": "The fewest calls in statIntervalMs that can open the breaker.",
    "slowRatioThreshold": "The share of slow calls, from 0 to 1, above which the breaker opens.",
    "flowId": "The id by which Java clients ask for the rule.",
    "thresholdType": "The default is global when keyed by kind, and per-client in a bare list.",
    "fallbackToLocalWhenFail": "Passed on to Java clients. The default is false on param-flow rules.",
    "windowIntervalMs": "The span over which a count per second is averaged.",
    "sampleCount": "The number of buckets in the window.",
    "classType": "The Java type as which object is parsed.",
}
# Their defaults depend on where they are written.
_NO_FIXED_DEFAULT = ("clusterMode", "thresholdType", "fallbackToLocalWhenFail")


class _Generator(GenerateJsonSchema):
    def enum_schema(self, schema: core_schema.EnumSchema) -> JsonSchemaValue:
        result = super().enum_schema(schema)
        if issubclass(schema["cls"], IntEnum):
            del result["type"]
            result["enum"] = [*map(choice_name, schema["members"]), *result["enum"]]
        return result

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    """Describe documents in their tidy spelling. The reader accepts more, and also checks fields together."""
    references, schema = models_json_schema(
        [(model, "validation") for model in MODELS.values()], schema_generator=_Generator
    )
    definitions = schema["$defs"]
    for definition in definitions.values():
        for name, field in definition.get("properties", {}).items():
            if name in _DESCRIPTIONS:
                field["description"] = _DESCRIPTIONS[name]
            if name in _NO_FIXED_DEFAULT:
                del field["default"]
    definitions["ParamException"]["properties"]["object"]["type"] = ["string", "number", "boolean"]
    definitions["AuthorityRule"]["properties"]["limitApp"].update(
        type=["string", "array"], items={"type": "string"}
    )
    lists = {
        kind.value: {"type": "array", "items": references[model, "validation"]}
        for kind, model in MODELS.items()
    }
    keyed = {
        "type": "object",
        "properties": {"$schema": {"type": "string"}, **lists},
        "additionalProperties": False,
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "token-server rules",
        "description": "An object keyed by kind, or a bare list of rules of one kind.",
        "anyOf": [keyed, *lists.values()],
        "$defs": definitions,
    }


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=2))
