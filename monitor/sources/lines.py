"""A block of lines that is split only if somebody needs them one by one."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np


class Lines(Sequence[bytes]):
    """
    >>> lines = Lines(b'{"a": 1}\\n{}\\n')
    >>> len(lines), lines[1], lines.are_all_braced()
    (2, b'{}', True)
    """

    def __init__(self, text: bytes) -> None:
        """Each line ends in a line feed."""
        self.text, self._bytes = text, np.frombuffer(text, np.uint8)
        self._ends = np.flatnonzero(self._bytes == ord("\n"))
        self.lengths = np.diff(self._ends, prepend=-1) - 1

    def are_all_braced(self) -> bool:
        """If so none is blank, and no JSON value can run on from one line to the next."""
        firsts, lasts = self._bytes[self._ends - self.lengths], self._bytes[self._ends - 1]
        return bool(((firsts == ord("{")) & (lasts == ord("}"))).all())

    def __len__(self) -> int:
        return len(self._ends)

    def __getitem__(self, at: Any) -> Any:
        return self.text[self._ends[at] - self.lengths[at] : self._ends[at]]

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.text.split(b"\n")[:-1])
