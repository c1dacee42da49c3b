"""One small application in each framework. Servers run `served_fastapi` and `served_flask`."""

import os

import django
import fastapi
import flask
from django.conf import settings
from django.conf.urls.i18n import i18n_patterns
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import include, path, re_path
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Mount, Route

from token_server import Limiter
from token_server.integrations import asgi, wsgi


def fastapi_app(limiter, **options):
    async def view(status: int = 200):
        return Response(str(os.getpid()), status)

    app, router = fastapi.FastAPI(), fastapi.APIRouter(prefix="/{name}")
    app.get("/users/me")(view)
    app.get("/users/{id:int}")(view)
    app.get("/pool/{rest:path}")(view)
    router.get("/items")(view)
    app.include_router(router, prefix="/shops")
    app.add_middleware(asgi.LimiterMiddleware, limiter, **options)
    return app


def starlette_app(limiter, **options):
    async def view(request):
        return Response("", int(request.query_params.get("status", 200)))

    routes = [Route(template, view) for template in ("/users/me", "/users/{id:int}", "/pool/{rest:path}")]
    app = Starlette(routes=[*routes, Mount("/shops/{name}", routes=[Route("/items", view)])])
    return asgi.LimiterMiddleware(app, limiter, **options)


def flask_app(limiter, **options):
    def view(**_):
        return str(os.getpid()), flask.request.args.get("status", 200, int)

    app, shops = flask.Flask(__name__), flask.Blueprint("shops", __name__)
    for template in ("/users/me", "/users/<int:id>", "/pool/<path:rest>"):
        app.get(template)(view)
    shops.get("/items")(view)
    app.register_blueprint(shops, url_prefix="/shops/<name>")
    app.wsgi_app = wsgi.LimiterMiddleware(app.wsgi_app, limiter, **options)
    return app


def django_view(request, **_):
    return HttpResponse(status=int(request.GET.get("status", 200)))


if not settings.configured:
    locale = ["django.middleware.locale.LocaleMiddleware"]
    settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], MIDDLEWARE=locale, LOGGING_CONFIG=None)
    django.setup()

urlpatterns = [
    path("users/me", django_view),
    path("users/<int:id>", django_view),
    path("pool/<path:rest>", django_view),
    path("shops/<name>/", include([path("items", django_view)])),
    re_path(r"^years/(?P<year>[0-9]{4})\.json$", django_view),
    *i18n_patterns(path("news/<slug>", django_view)),
]


def django_wsgi_app(limiter, **options):
    return wsgi.LimiterMiddleware(get_wsgi_application(), limiter, **options)


def django_asgi_app(limiter, **options):
    return asgi.LimiterMiddleware(get_asgi_application(), limiter, **options)


def served_fastapi():
    return fastapi_app(Limiter(os.environ["REDIS_URL"], redis_timeout_ms=20_000))


def served_flask():
    return flask_app(Limiter(os.environ["REDIS_URL"], redis_timeout_ms=20_000))
