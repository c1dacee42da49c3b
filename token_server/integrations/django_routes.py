# mypy: disable-error-code="import-untyped"
"""Find the template that Django is about to choose."""

from functools import lru_cache

from django.conf import settings
from django.conf.urls.i18n import is_language_prefix_patterns_used
from django.contrib.admindocs.utils import replace_named_groups
from django.urls import Resolver404, resolve
from django.utils.translation import get_language_from_path, override

from token_server.gateway.checks import Route
from token_server.integrations.templates import spellings


def find_route(_: object, path: str) -> Route:
    try:
        if not is_language_prefix_patterns_used(settings.ROOT_URLCONF)[0]:
            return _spellings(resolve(path or "/").route)
        language = get_language_from_path(path) or settings.LANGUAGE_CODE
        with override(language):  # As LocaleMiddleware is about to.
            return _spellings(resolve(path or "/").route.removeprefix(f"{language}/"))
    except Resolver404:
        return ()


@lru_cache(maxsize=4096)
def _spellings(route: str) -> Route:
    template = replace_named_groups(route).removeprefix("^").removesuffix("$").removesuffix(r"\Z")
    return spellings("/" + template.replace("\\", ""), route)
