"""The explorer's server. Requests name runs and images by number, and never by path."""

import asyncio
import json
import re
import socket
import webbrowser
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pydantic
import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from partwhole.errors import InputError
from partwhole.explorer import views
from partwhole.explorer.gallery import PAGE, RunGallery
from partwhole.storage import run_folder
from partwhole.tasks.common.messages import ViewRequest, packed

HOST = "127.0.0.1"
MAX_BYTES = 64 * 2**20
_PAGE = Path(__file__).with_name("page")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def serve(runs: Sequence[str], port: int, device: str, browse: bool, announce: Callable[[str], object]) -> None:
    """Serve the explorer until interrupted. Port 0 picks a free port."""
    with listening(port) as listener:
        server = create_server(runs, device)
        announce(address := f"http://{HOST}:{listener.getsockname()[1]}/")
        if browse:
            ThreadPoolExecutor(1).submit(webbrowser.open, address)  # a text browser would not return
        server.run([listener])


def listening(port: int) -> socket.socket:
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0].lower()
        raise InputError(f"Port {port} cannot be used ({reason}); choose another, or leave --port out.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each response waits 40 ms for a delayed ACK
    return listener


def create_server(runs: Sequence[str], device: str) -> uvicorn.Server:
    """The application for `runs`, followed by the shipped weights that need no backbone to be downloaded."""
    shipped = [
        name
        for name in run_folder.shipped_names()
        if "backbone" not in run_folder.read_config(run_folder.SHIPPED / name).model_config
    ]
    galleries = [RunGallery(run, device) for run in dict.fromkeys([*runs, *shipped])]
    assets = {path.relative_to(_PAGE).as_posix(): path for path in _PAGE.rglob("*") if path.suffix in _TYPES}
    worker = ThreadPoolExecutor(1)  # one thread, since PyTorch starts a thread pool for each that calls it

    def gallery(number: int) -> RunGallery:
        if number >= len(galleries):
            raise InputError(f"There is no run {number}; reload the page.")
        return galleries[number]

    def asset(request: Request) -> Response:
        if (path := assets.get(request.path_params["name"] or "index.html")) is None:
            return _json({"error": "There is no such page."}, 404)
        return Response(path.read_bytes(), headers=_HEADERS, media_type=_TYPES[path.suffix])

    def catalogue(request: Request) -> Response:
        described = [{"name": each.run, **views.describe(each.model)} for each in galleries]
        return _json({"runs": described, "page": PAGE, "mostBytes": MAX_BYTES})

    def images(request: Request) -> Response:
        path = request.path_params
        return _json(gallery(path["run"]).page(path["first"], "mistakes" in request.query_params))

    async def upload(request: Request) -> Response:
        return _json(await asyncio.to_thread(gallery(request.path_params["run"]).read, await _body(request)))

    async def view(request: Request) -> Response:
        try:
            question = ViewRequest.model_validate_json(await _body(request))
        except pydantic.ValidationError as error:
            raise InputError(f"The request is not understood ({error.errors()[0]['msg']}); reload the page.") from None
        name, (own, other) = request.path_params["view"], map(gallery, (request.path_params["run"], question.other))
        return _json(await asyncio.wrap_future(worker.submit(views.answer, name, own.model, other.model, question)))

    routes = [
        Route("/api/runs", catalogue),
        Route("/api/runs/{run:int}/images/{first:int}", images),
        Route("/api/runs/{run:int}/upload", upload, methods=["POST"]),
        Route("/api/runs/{run:int}/views/{view}", view, methods=["POST"]),
        Route("/{name:path}", asset),
    ]
    handlers: Any = {InputError: lambda request, error: _json({"error": str(error)}, 400)}
    app = Starlette(routes=routes, middleware=[Middleware(_OwnPageOnly)], exception_handlers=handlers)
    # Without a timeout, a stalled connection would hold Ctrl-C up for ever.
    config = uvicorn.Config(
        app, log_config=None, access_log=False, lifespan="off", ws="none", timeout_graceful_shutdown=2
    )
    return uvicorn.Server(config)


class _OwnPageOnly:
    """Refuse other hosts and origins, against DNS rebinding and CSRF. Any port is allowed, for SSH tunnels."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        is_local = re.fullmatch(r"(127\.0\.0\.1|localhost)(:\d+)?", host)
        is_own = is_local and headers.get("origin") in (None, f"http://{host}")
        answer = self.app if is_own else _json({"error": "Only the explorer's own page is served."}, 403)
        await answer(scope, receive, send)


async def _body(request: Request) -> bytes:
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if len(content) > MAX_BYTES:
            raise InputError(f"The file is over the limit of {MAX_BYTES // 2**20} MB; shrink it first.")
    return bytes(content)


def _json(value: object, status: int = 200) -> Response:
    return Response(json.dumps(value, default=packed), status, _HEADERS, "application/json")
