"""Write every framework's route templates in one way."""

import re
from functools import lru_cache

from token_server.gateway.checks import Route

_PARAMETER = re.compile(r"<(?:[^<>]*:)?(\w+)>|\{(\w+)(?::\w+)?\}")


@lru_cache(maxsize=4096)
def spellings(template: str, *others: str) -> Route:
    """`/users/{id}` in every framework, and then the template as the framework itself has it."""
    name = _PARAMETER.sub(lambda parameter: f"{{{parameter[1] or parameter[2]}}}", template)
    return tuple(dict.fromkeys(each for each in (name, template, *others) if each))
