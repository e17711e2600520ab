"""The ASGI application: the API's routes, the page, and errors as JSON."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from sdrindex.errors import ConditionError, NotReadyError, SdrindexError, StorageError, UnknownWordError
from sdrindex.index import Index
from sdrindex.web.middleware import BODY_ERROR_MESSAGES, HostAllowlist, SecurityMiddleware, build_error_response
from sdrindex.web.routes import add_db_option, router

STATIC_DIRECTORY = Path(__file__).parent / "static"
FAST_THREAD_COUNT = 8
SLOW_THREAD_COUNT = 4
_MEDIA_TYPES = {".css": "text/css", ".html": "text/html", ".js": "text/javascript", ".svg": "image/svg+xml"}
_STATUS_BY_ERROR = {SdrindexError: 400, UnknownWordError: 404, NotReadyError: 409, StorageError: 409}


class ErrorBody(BaseModel):
    """The body of a 4xx response. The message gives the cause and the next step."""

    error: str
    suggestion: str | None = None  # for a condition that selects no article: a similar one that does


class _PageFiles(StaticFiles):
    """Static files with fixed media types. `mimetypes` reads the Windows registry, where .js may be text/plain."""

    def file_response(self, full_path: Any, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(full_path, *arguments, **options)
        if media_type := _MEDIA_TYPES.get(Path(full_path).suffix):
            response.headers["content-type"] = f"{media_type}; charset=utf-8"
        return response


def create_app(index: Index, hosts: HostAllowlist | None = None) -> ASGIApp:
    """Build the application that serves `index` to requests whose Host is in `hosts`, by default only localhost."""
    app = FastAPI(
        title="sdrindex",
        version=version("sdrindex"),
        summary="The word and text tools of one index, read-only.",
        docs_url=None,  # FastAPI's documentation pages load their scripts from the internet
        redoc_url=None,
        redirect_slashes=False,
        responses={"4XX": {"model": ErrorBody, "description": "The request was rejected."}},
    )
    app.add_exception_handler(SdrindexError, _handle_query_error)
    app.add_exception_handler(RequestValidationError, _handle_validation_error)
    app.add_exception_handler(HTTPException, _handle_http_error)
    app.state.index = index
    # Separate pools, so that a queue of slow queries cannot delay the fast ones.
    app.state.fast_pool = ThreadPoolExecutor(FAST_THREAD_COUNT)
    app.state.slow_pool = ThreadPoolExecutor(SLOW_THREAD_COUNT)
    app.include_router(router)

    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def get_page() -> Response:
        return FileResponse(STATIC_DIRECTORY / "index.html", media_type=_MEDIA_TYPES[".html"])

    app.mount("/static", _PageFiles(directory=STATIC_DIRECTORY))
    return SecurityMiddleware(app, hosts or HostAllowlist())


def warm_caches(index: Index) -> None:
    """Load the grid and the neighbour caches of `index` ahead of the first request. Do nothing if it has no map."""
    with suppress(SdrindexError):
        index.grid()
        index.most_similar_many(index.complete("", 1))


async def _handle_query_error(request: Request, error: Any) -> Response:
    status = next(_STATUS_BY_ERROR[cls] for cls in type(error).__mro__ if cls in _STATUS_BY_ERROR)
    suggestion = error.suggestion if isinstance(error, ConditionError) else None
    return build_error_response(status, add_db_option(str(error), request.app.state.index.path), suggestion=suggestion)


async def _handle_validation_error(_: Request, error: Any) -> Response:
    first = error.errors()[0]
    return build_error_response(422, f"{'.'.join(map(str, first['loc']))[:100]}: {first['msg']}; see /openapi.json")


async def _handle_http_error(_: Request, error: Any) -> Response:
    message = BODY_ERROR_MESSAGES.get(error.status_code, f"{error.detail}: /openapi.json describes the API")
    return build_error_response(error.status_code, message, error.headers)
