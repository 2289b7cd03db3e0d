"""A JSON array of events. Unlike the other formats, it is held in memory whole."""

from collections.abc import Iterator

import msgspec

from monitor.config.models import Monitor
from monitor.errors import InputError
from monitor.sources.formats.base import BYTE_ORDER_MARK, open_bytes
from monitor.sources.formats.json_lines import MessageFile, Payloads

_BLOCK_ITEMS = 2**13


class JsonArrayFile(MessageFile):
    def blocks(self, monitor: Monitor | None = None) -> Iterator[Payloads]:
        with open_bytes(self.path) as (stream, _):
            content = stream.read().removeprefix(BYTE_ORDER_MARK)
        try:
            items = msgspec.json.decode(content, type=list[msgspec.Raw])
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{self.path}: not a valid JSON array: {error}. Give one, or an object a line."
            ) from None
        for start in range(0, len(items), _BLOCK_ITEMS):
            payloads = list(map(bytes, items[start : start + _BLOCK_ITEMS]))
            end = start + len(payloads)
            yield Payloads(payloads, range(start + 1, end + 1), end / len(items))
