"""What every channel must do, and how it can fail."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import httpx

from sinks.notify.message import Message

SEND_SECONDS = 10
_REFUSES_THIS_ONE = (400, 413, 422)


class Undelivered(Exception):
    """Its text is logged and stored, so it never quotes a URL."""

    def __init__(self, cause: str, may_pass: bool = True) -> None:
        super().__init__(cause)
        self.may_pass = may_pass


class Channel(ABC):
    # Whether the receiver keeps its own list of open alarms. It then does its own grouping, and
    # drops an alarm that is not sent again.
    MIRRORS: ClassVar[bool] = False

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        """Raises ValueError, without quoting the URL, if it is not one for this channel."""
        self.url, self._headers = url, headers
        self.check()

    def check(self) -> None:
        try:
            url = httpx.URL(self.url)
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host or (url.port or 0) >= 2**16:
            raise ValueError('"url" must be an address that starts with http:// or https://.')

    @abstractmethod
    def send(self, message: Message, now: int) -> None:
        """Blocks until the receiver has it, or raises `Undelivered`."""

    def post(self, url: str, body: Any) -> None:
        try:
            with httpx.stream(
                "POST", url, json=body, headers=self._headers, timeout=SEND_SECONDS
            ) as answer:
                status = answer.status_code
        except httpx.HTTPError as error:
            raise Undelivered(f"no answer ({type(error).__name__})") from None
        if not answer.is_success:
            cause = f"HTTP {status} {httpx.codes.get_reason_phrase(status)}".strip()
            raise Undelivered(cause, may_pass=status not in _REFUSES_THIS_ONE)
