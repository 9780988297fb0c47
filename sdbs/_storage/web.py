"""HTTP and HTTPS, with the options and the event loop of fsspec's file system.

The requests are made here, because fsspec's own hide a status behind FileNotFoundError, quote a
signature anew, and do not say which version of a file they got.
"""

import asyncio
import re
import urllib.parse
import weakref
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from sdbs._storage import urls
from sdbs._storage.body import Body, call, content_range
from sdbs._storage.retry import StatusError
from sdbs._storage.store import Facts, Reply, Store, facts_of

_SILENCE_SECONDS = 30
_BUFFER_BYTES = 1 << 20
_ORIGIN = re.compile(r"[^/]*//[^/?]*")
_LONE_PERCENT = re.compile(r"%(?![0-9A-Fa-f]{2})")


def _as_sent(url: str) -> Any:
    """Quotes what cannot stand in a URL, and leaves alone what is quoted already."""
    import yarl

    rest = _ORIGIN.sub("", url, count=1)
    origin = yarl.URL(url.removesuffix(rest))
    quoted = urllib.parse.quote(_LONE_PERCENT.sub("%25", rest), safe="%/:?#[]@!$&'()*+,;=|")
    return yarl.URL(str(origin).rstrip("/") + quoted, encoded=True)


def _is_encoded(url: str, response: Any) -> bool:
    """Whether the body must be decoded to give the file. Some servers label a.gz itself so."""
    encoding = response.headers.get("Content-Encoding", "").lower()
    is_the_file = "gzip" in encoding and urls.file_name(url).lower().endswith("gz")
    return encoding not in ("", "identity") and not is_the_file


class WebStore(Store):
    can_list = False

    def __init__(self, system: Any) -> None:
        super().__init__(system)
        self._session: asyncio.Future[Any] | None = None

    def look_up(self, path: str) -> Facts:
        # A URL that is signed for GET refuses HEAD.
        with closing(self.request(path, 0, 1)) as reply:
            if reply.ranged:
                reply.read(1)  # so that the connection can be used again
            return reply.facts

    def listing(self, folder: str, prefix: str) -> Iterator[tuple[str, Facts | None]]:
        """The links on the folder's page."""
        for link in sorted(self.system.ls(folder + "/", detail=False)):
            name = link.removeprefix(folder + "/").removeprefix("./")
            if name.rstrip("/") and not re.search(r"/.|^[?#]", name):
                yield name.rstrip("/"), None if name.endswith("/") else Facts(None, "")

    def request(self, path: str, start: int, stop: int | None) -> Reply:
        reply: Reply = call(self.system.loop, self._request, path, start, stop)
        return reply

    async def _new_session(self) -> Any:
        import aiohttp

        silence = _SILENCE_SECONDS
        settings = {
            "timeout": aiohttp.ClientTimeout(sock_connect=silence, sock_read=silence),
            "read_bufsize": _BUFFER_BYTES,
            "requote_redirect_url": False,
            **self.system.client_kwargs,
        }
        if "connector" not in settings:  # each file of an interleave may hold a connection
            settings["connector"] = aiohttp.TCPConnector(limit=0)
        session = await self.system.get_client(loop=self.system.loop, **settings)
        weakref.finalize(self, self.system.close_session, self.system.loop, session)
        return session

    async def _get(self, url: str, span: str | None) -> Any:
        self._session = self._session or asyncio.ensure_future(self._new_session())
        settings = dict(self.system.kwargs)
        headers = {**settings.pop("headers", {}), "Accept-Encoding": "identity"}
        if span:
            headers["Range"] = span
        settings.update(headers=headers, auto_decompress=not span, raise_for_status=False)
        response = await (await self._session).get(_as_sent(url), **settings)
        if response.status not in (200, 206, 416):
            response.release()
            raise StatusError(response.status, response.headers)
        return response

    async def _request(self, url: str, start: int, stop: int | None) -> Reply:
        response = await self._get(url, f"bytes={start}-{'' if stop is None else stop - 1}")
        first, size = content_range(response.headers.get("Content-Range"))
        if response.status == 416:  # the file ends before `start`
            facts = _facts(response, 0 if start == 0 else size)
            return Body(self.system.loop, None, response.release, facts, start, ranged=True)
        if _is_encoded(url, response) or (response.status == 206 and size is None):
            response.release()
            response = await self._get(url, None)
        ranged = response.status == 206
        if not ranged:
            first, size = 0, None if _is_encoded(url, response) else response.content_length
        facts = _facts(response, size)
        return Body(self.system.loop, response.content, response.release, facts, first, ranged)


def _facts(response: Any, size: int | None) -> Facts:
    marks = {name: response.headers.get(name) for name in ("ETag", "Last-Modified")}
    return facts_of({"size": size, **{name: mark for name, mark in marks.items() if mark}})
