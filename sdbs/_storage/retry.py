"""Which failures of remote storage are tried again, and how the others are reported."""

import errno
import http
import math
import os
import random
import socket
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from sdbs._errors import Error
from sdbs._storage import urls

_DEFAULT_SECONDS = 120.0
_WARN_AFTER_SECONDS = 10.0
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 10.0

# The clients are optional packages, so their exceptions are known by name: aiohttp's, botocore's,
# Azure's, httpx's, and those of requests and asyncio.
_BROKEN_CONNECTIONS = {
    *("ClientConnectionError", "ClientPayloadError", "HTTPClientError", "IncompleteReadError"),
    *("ServiceRequestError", "ServiceResponseError", "TransportError", "ChunkedEncodingError"),
    *("ConnectionError", "TimeoutError", "Timeout", "IncompleteRead", "gaierror"),
}
_LOST_ROUTES = (errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH)
_BY_STATUS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 410: errno.ENOENT}

_Result = TypeVar("_Result")


class StatusError(Exception):
    """A server's refusal, on its way to `Attempts.failed`."""

    def __init__(self, status: int, headers: Any) -> None:
        super().__init__()
        self.status = status
        self.headers = headers


class GaveUpError(OSError):
    """Storage kept failing for as long as a request is tried."""


def _seconds() -> float:
    text = os.environ.get("SDBS_RETRY_SECONDS") or _DEFAULT_SECONDS
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise ValueError(f"SDBS_RETRY_SECONDS must be a number of seconds, not {text!r}")
    return seconds


def _causes(error: BaseException | None) -> Iterator[Any]:
    """File systems wrap what happened, often in a FileNotFoundError."""
    for _ in range(8):
        if error is None:
            return
        yield error
        error = error.__cause__


def _answer(error: Any) -> tuple[int, Any] | None:
    """The HTTP status and headers that one exception carries, wherever its library keeps them."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        details = response.get("ResponseMetadata", {})
        answers = [(details.get("HTTPStatusCode"), details.get("HTTPHeaders"))]
    else:
        answers = [
            (getattr(holder, name, None), getattr(holder, "headers", None))
            for holder in (error, response)
            for name in ("status", "status_code")
        ]
        if type(error).__name__ == "HttpError":  # gcsfs's. Elsewhere a code may be anything.
            answers.append((getattr(error, "code", None), None))
    failures = (each for each in answers if isinstance(each[0], int) and 300 <= each[0] < 600)
    return next(failures, None)


def status_of(error: BaseException) -> int | None:
    return next((answer[0] for answer in map(_answer, _causes(error)) if answer), None)


def _asked_pause(error: BaseException) -> float:
    for answer in filter(None, map(_answer, _causes(error))):
        asked = str((answer[1] or {}).get("retry-after", ""))
        if asked.isdecimal():
            return float(asked)
    return 0.0


def _class_names(error: BaseException) -> set[str]:
    return {kind.__name__ for cause in _causes(error) for kind in type(cause).__mro__}


def _is_broken_connection(error: BaseException) -> bool:
    return not _BROKEN_CONNECTIONS.isdisjoint(_class_names(error)) or any(
        isinstance(cause, OSError) and cause.errno in _LOST_ROUTES for cause in _causes(error)
    )


def _is_wrong_address(error: BaseException) -> bool:
    return "EndpointConnectionError" in _class_names(error) or any(
        isinstance(cause, ConnectionRefusedError | socket.gaierror) for cause in _causes(error)
    )


def _in_words(error: BaseException, status: int | None) -> str:
    cause = list(_causes(error))[-1] if isinstance(error, FileNotFoundError) else error
    detail = urls.without_secrets(str(cause))
    if status is None:
        return f"{type(cause).__name__}: {detail}".removesuffix(": ")
    phrase = {each.value: each.phrase for each in http.HTTPStatus}.get(status, "")
    said = f"the server answered {status} {phrase}".strip()
    return f"{said} ({detail})" if detail and detail != phrase else said


def _report(kind: type[OSError], number: int, message: str) -> OSError:
    report = kind(number, message)
    vars(report)["reported"] = True
    return report


def _is_report(error: Exception) -> bool:
    """Whether it ended the attempts at a request that was made as part of this one."""
    return "reported" in vars(error)


class Attempts:
    """The tries at one request. Call `failed` with each exception, and try again if it returns.

    With `new_address`, a host that does not exist or does not listen is taken for a typing mistake.
    """

    def __init__(self, url: str, *, new_address: bool = False) -> None:
        self._url = url
        self._new_address = new_address
        self._warned = False
        self.progressed()

    def progressed(self) -> None:
        """Bytes have arrived, so the time for retries starts anew."""
        self._failures = 0
        self._since = 0.0

    def _may_pass(self, error: Exception, status: int | None) -> bool:
        if status is not None:
            return status in (408, 429) or status >= 500
        if "SSLCertVerificationError" in _class_names(error):
            return False
        return _is_broken_connection(error) and not (self._new_address and _is_wrong_address(error))

    def failed(self, error: Exception) -> None:
        status = status_of(error)
        known = status or _is_broken_connection(error)
        if isinstance(error, Error) or _is_report(error) or not known:
            raise error
        name, problem = urls.unsigned(self._url), _in_words(error, status)
        # A client's own exception would print the whole URL.
        cause = error if name == self._url and not isinstance(error, StatusError) else None
        if self._may_pass(error, status):
            self._since = self._since if self._failures else time.monotonic()
            self._failures += 1
            spent, allowed = time.monotonic() - self._since, _seconds()
            if spent < allowed:
                if spent > _WARN_AFTER_SECONDS and not self._warned:
                    self._warned = True
                    message = f"{name}: {problem}. sdbs keeps trying, for {allowed:g} s in all"
                    warnings.warn(message, stacklevel=1)
                self._pause(_asked_pause(error), allowed - spent)
                return
            problem += f"; gave up after {self._failures} tries in {allowed:g} s"
            problem += " (set SDBS_RETRY_SECONDS to wait longer)"
            raise _report(GaveUpError, errno.EIO, f"{name}: {problem}") from cause
        number = _BY_STATUS.get(status or 0, errno.EIO)
        raise _report(OSError, number, f"{name}: {problem}") from cause

    def _pause(self, at_least: float, at_most: float) -> None:
        longest = min(_FIRST_PAUSE * 2 ** min(self._failures, 16), _LONGEST_PAUSE)
        # Ranks that were refused together should not come back together, whatever their seeds.
        pause = max(at_least, random.SystemRandom().uniform(longest / 2, longest))
        end = time.monotonic() + min(pause, at_most)
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, 0.1))  # in steps, so that the thread can be interrupted at exit


def retrying(url: str, request: Callable[[], _Result], *, new_address: bool = False) -> _Result:
    attempts = Attempts(url, new_address=new_address)
    while True:
        try:
            return request()
        except Exception as error:
            attempts.failed(error)
