"""The explorer's server: a socket on the loopback address, the page's files, and who may ask for them."""

import asyncio
import re
import socket
import webbrowser
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from partwhole.data.sources import KNOWN_NAMES
from partwhole.errors import InputError
from partwhole.explorer.api import HEADERS, Api, json_response
from partwhole.explorer.runs import ServedRun
from partwhole.explorer.views import describe
from partwhole.storage import run_folder

HOST = "127.0.0.1"
_FIRST_SHIPPED = "pose-digits"  # it shows parts voting for wholes, and needs no download
_PAGE = Path(__file__).with_name("page")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def serve(
    runs: Sequence[str],
    port: int,
    device: str,
    browse: bool,
    announce: Callable[[str], object],
    data: str | None = None,
) -> None:
    """Serve the explorer until interrupted. Port 0 picks a free port."""
    with listening(port) as listener:
        server = create_server(runs, device, data)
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


def create_server(runs: Sequence[str], device: str, data: str | None = None) -> uvicorn.Server:
    """The application for `runs`, followed by the shipped weights. `data` has the images to offer for `runs`."""
    if data is not None and not runs:
        raise InputError("--data gives the images for the runs that you name, and you named none; name a run.")
    if data is not None and data.lower() not in KNOWN_NAMES and not Path(data).exists():
        raise InputError(f"{data} does not exist; give --data a folder of images, or anything that evaluate takes.")
    served = [ServedRun(run, device, data) for run in dict.fromkeys(runs)]
    for run in served:
        describe(run.model)  # so that a broken run is reported in the terminal, at once
    shipped = sorted(run_folder.shipped_names(), key=lambda name: name != _FIRST_SHIPPED)
    api = Api([*served, *(ServedRun(name, device) for name in shipped if name not in runs)])
    assets = {path.relative_to(_PAGE).as_posix(): path for path in _PAGE.rglob("*") if path.suffix in _TYPES}

    def asset(request: Request) -> Response:
        if (path := assets.get(request.path_params["name"] or "index.html")) is None:
            return json_response({"error": "There is no such page."}, 404)
        return Response(path.read_bytes(), headers=HEADERS, media_type=_TYPES[path.suffix])

    routes = [*api.routes(), Route("/{name:path}", asset)]
    app = Starlette(routes=routes, middleware=[Middleware(_OwnPageOnly)], exception_handlers=api.exception_handlers())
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
        answer = self.app if is_own else json_response({"error": "Only the explorer's own page is served."}, 403)
        try:
            await answer(scope, receive, send)
        except asyncio.CancelledError:  # Ctrl-C cancels the requests that still wait, which is no fault to print
            await json_response({"error": "The explorer's server has stopped."}, 409)(scope, receive, send)
