"""JSON Lines: each line is read exactly as a Kafka message would be."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import chain, compress, islice
from typing import IO, Any, NamedTuple

from monitor.config.models import Monitor
from monitor.sources.formats.base import SAMPLE_ROWS, Chunk, EventFile, open_bytes
from monitor.sources.json_fields import LARGEST_MESSAGE, sample_fields
from monitor.sources.lines import Lines
from monitor.sources.messages import picker_for
from monitor.sources.projection import Records

_BLOCK_BYTES = 2**20


class Payloads(NamedTuple):
    payloads: Sequence[bytes]
    lines: Sequence[int]
    progress: float


class MessageFile(EventFile):
    """A file whose records are JSON messages."""

    @abstractmethod
    def blocks(self, monitor: Monitor | None = None) -> Iterator[Payloads]:
        """Given a monitor, the messages need hold only its fields."""

    def chunks(self, monitor: Monitor) -> Iterator[Chunk]:
        picker = picker_for(monitor)
        for payloads, lines, progress in self.blocks(monitor):
            records = Records(*picker.pick(payloads), self.positions(lines), payloads.__getitem__)
            yield Chunk(records, lines, progress)

    def messages(self) -> Iterator[bytes]:
        return chain.from_iterable(block.payloads for block in self.blocks())

    def sample(self, size: int = SAMPLE_ROWS) -> dict[str, list[Any]]:
        return sample_fields(list(islice(self.messages(), size)))


class JsonLinesFile(MessageFile):
    def blocks(self, monitor: Monitor | None = None) -> Iterator[Payloads]:
        first_line = 1
        with open_bytes(self.path) as (stream, progress):
            while block := _whole_lines(stream):
                whole = Lines(block.replace(b"\r\n", b"\n") if b"\r" in block else block)
                payloads: Sequence[bytes] = whole
                lines: Sequence[int] = range(first_line, first_line + len(payloads))
                first_line += len(payloads)
                if not whole.are_all_braced():
                    filled = list(map(bytes.strip, payloads))
                    payloads, lines = list(compress(payloads, filled)), [*compress(lines, filled)]
                yield Payloads(payloads, lines, progress())


def _whole_lines(stream: IO[bytes]) -> bytes:
    """A block that ends a line. Of a line too long to be valid, it keeps enough to show that."""
    block = stream.read(_BLOCK_BYTES) + stream.readline(LARGEST_MESSAGE + 2)
    if not block or block.endswith(b"\n"):
        return block
    while (dropped := stream.readline(_BLOCK_BYTES)) and not dropped.endswith(b"\n"):
        pass
    return block + b"\n"
