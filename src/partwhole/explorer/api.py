"""The routes that the page calls. Requests name runs by number and images by key, and never by path."""

import asyncio
import json
import secrets
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pydantic
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from partwhole.errors import InputError
from partwhole.explorer import uploads, views
from partwhole.explorer.inputs import Choice, picture_of
from partwhole.explorer.runs import ServedRun
from partwhole.tasks.common.gallery import Sample
from partwhole.tasks.common.messages import ViewRequest, packed

MAX_BYTES = 64 * 2**20
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_BLANK = "blank"
_THUMBNAIL_SIDE = 128
_POLL_SECONDS = 0.5


class _RestartedError(Exception):
    """The page was loaded from an earlier server, whose runs may have had other numbers."""


class Api:
    def __init__(self, runs: Sequence[ServedRun]) -> None:
        self._runs, self._uploads, self._session = runs, uploads.Uploads(), secrets.token_hex(4)
        self._turn = asyncio.Lock()
        self._worker = ThreadPoolExecutor(1)  # one thread, since PyTorch starts a thread pool for each that calls it

    def routes(self) -> list[Route]:
        run = "/api/{session}/runs/{run:int}"
        return [
            Route("/api/runs", self._catalogue),
            Route("/api/{session}/files", self._upload, methods=["POST"]),
            Route(run, self._describe),
            Route(f"{run}/gallery", self._gallery),
            Route(f"{run}/images/{{key}}", self._picture),
            Route(f"{run}/views/{{view}}", self._view, methods=["POST"]),
        ]

    def exception_handlers(self) -> dict[Any, Callable[[Request, Exception], Response]]:
        restarted = {"error": "The explorer's server has been restarted, perhaps with other runs; reload the page."}
        return {
            InputError: lambda request, error: json_response({"error": self._uploads.named(str(error))}, 400),
            _RestartedError: lambda request, error: json_response(restarted, 409),
            ClientDisconnect: lambda request, error: Response(status_code=400),  # nobody is left to read it
        }

    def _catalogue(self, request: Request) -> Response:
        runs = [
            {
                "name": run.name,
                "classes": run.config.classes,
                "separates": run.separates,
                "mayDownload": run.may_download,
            }
            for run in self._runs
        ]
        files = {"files": self._uploads.listing(), "maxBytes": MAX_BYTES, "maxFiles": uploads.MAX_FILES}
        return json_response({"session": self._session, "runs": runs, **files})

    async def _upload(self, request: Request) -> Response:
        self._check_session(request)
        sample = await asyncio.to_thread(self._uploads.add, request.query_params.get("name", ""), await _body(request))
        return json_response({"key": sample.key, "name": sample.name})

    def _describe(self, request: Request) -> Response:
        return json_response(views.describe(self._run(request).model))

    async def _gallery(self, request: Request) -> Response:
        run = self._run(request)
        loading = asyncio.wrap_future(run.gallery)
        await asyncio.wait([loading], timeout=_POLL_SECONDS)
        loading.cancel()
        return json_response(run.listing())

    async def _picture(self, request: Request) -> Response:
        run = self._run(request)
        if (sample := await self._sample(run, request.path_params["key"])) is None:
            raise InputError("A blank page has no picture.")
        longest = None if "full" in request.query_params else _THUMBNAIL_SIDE
        content, media_type = await asyncio.to_thread(lambda: picture_of(run.model, sample, longest))
        # The address names the session, so the picture at it never changes.
        return Response(content, headers=HEADERS | {"Cache-Control": "private, max-age=3600"}, media_type=media_type)

    async def _view(self, request: Request) -> Response:
        run, name = self._run(request), request.path_params["view"]
        try:
            asked = ViewRequest.model_validate_json(await _body(request))
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            where = next((f"{part}: " for part in reversed(first["loc"]) if isinstance(part, str)), "")
            raise InputError(f"The request is not understood ({where}{first['msg']}); press Reset.") from None
        given, options = asked.input, asked.options
        owner, other = self._run(request, given.gallery), self._run(request, options.other)
        first_image, second = [await self._sample(owner, key or _BLANK) for key in (given.image, given.second)]

        def answer() -> Response:
            choice = Choice(first_image, second, given.edits, run.model if owner is run else None)
            against = other.model if name == "compare" else None
            return json_response(views.answer(name, run.model, choice, options, against, asked.has_picture))

        async with self._turn:
            if await request.is_disconnected():  # the page has moved on while this request waited
                raise ClientDisconnect
            return await asyncio.wrap_future(self._worker.submit(answer))

    def _check_session(self, request: Request) -> None:
        if request.path_params["session"] != self._session:
            raise _RestartedError

    def _run(self, request: Request, number: int | None = None) -> ServedRun:
        """By default the one in the request's path."""
        self._check_session(request)
        if (number := request.path_params["run"] if number is None else number) >= len(self._runs):
            raise InputError(f"There is no run {number}; reload the page.")
        return self._runs[number]

    async def _sample(self, run: ServedRun, key: str) -> Sample | None:
        if key == _BLANK:
            return None
        if key.startswith(uploads.PREFIX):
            return self._uploads.sample(key)
        if not run.gallery.done():
            await asyncio.wrap_future(run.gallery)
        return run.sample(key)


async def _body(request: Request) -> bytes:
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if len(content) > MAX_BYTES:
            raise InputError(f"The file is over the limit of {MAX_BYTES // 2**20} MB; shrink it first.")
    return bytes(content)


def json_response(value: object, status: int = 200) -> Response:
    return Response(json.dumps(value, default=packed), status, HEADERS, "application/json")
