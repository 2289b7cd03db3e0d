"""Keeps the detectors' state restorable.

Closed buckets are the log: state is snapshotted now and then, in chunks of series, and a
restart reads again the buckets that came after each snapshot.
"""

from collections.abc import Mapping

import numpy as np

from detectors.bank import Bank
from monitor.engine.aggregates.base import Ints
from monitor.engine.pieces import ChangedPieces, Pieces, numbered, pack, unpack
from monitor.engine.roster import Roster
from monitor.engine.watermarks import NEVER

_CHUNK = 256
SNAPSHOT_EVERY = 120  # buckets
_CHUNKS_PER_CHECKPOINT = 4


class Snapshots:
    """All banks of a chunk are stored at one moment, as the joint one learns from the others."""

    def __init__(self, banks: Mapping[str, Bank], roster: Roster, settings: str) -> None:
        """`settings` are those, beside a bank's layout, that its state depends on."""
        self._banks, self._roster, self._settings = banks, roster, settings
        self._until: dict[int, int] = {}  # by chunk: the first bucket that some bank has not seen
        self.relearn_from: dict[str, Ints] = {}  # by bank and slot

    def needs_buckets_from(self) -> int | None:
        """The oldest bucket that a restart from the latest checkpoint would read."""
        known = self._roster.known
        if not len(known) or not self._banks:
            return None
        until = np.array([self._until.get(chunk, NEVER) for chunk in self._chunks()])
        first_buckets = self._roster.state["first_bucket"][known]
        return int(np.maximum(until[known // _CHUNK], first_buckets).min())

    def checkpoint(self, first_open: int) -> ChangedPieces:
        """Snapshots the few chunks that are most overdue."""
        ages = {chunk: first_open - self._until.get(chunk, NEVER) for chunk in self._chunks()}
        overdue = [chunk for chunk, age in ages.items() if age >= SNAPSHOT_EVERY]
        changed, known = ChangedPieces(), self._roster.known
        for chunk in sorted(overdue, key=ages.__getitem__, reverse=True)[:_CHUNKS_PER_CHECKPOINT]:
            slots, self._until[chunk] = known[known // _CHUNK == chunk], first_open
            for name, bank in self._banks.items():
                bank.reserve(len(self._roster.state))
                snapshot = {
                    "layout": f"{self._settings} {bank.layout}",
                    "until": first_open,
                    "slots": slots,
                    "state": bank.snapshot(slots),
                }
                changed[f"{_folder(name)}/{chunk}"] = pack(snapshot)
        return changed

    def restore(self, pieces: Pieces, unfit: set[str], valid_from: Mapping[str, int]) -> set[str]:
        """Loads the snapshots that fit; the other series learn again. Names the stale pieces."""
        state, loaded = self._roster.state, dict[int, list[int]]()
        stale = {name for name in pieces if name.startswith("detectors/")}
        for name, bank in self._banks.items():
            bank.reserve(len(state))
            first = valid_from.get(name, NEVER)
            self.relearn_from[name] = np.maximum(state["first_bucket"], first)
            for chunk, piece in numbered({} if name in unfit else pieces, _folder(name)):
                snapshot = unpack(piece)
                if snapshot["layout"] != f"{self._settings} {bank.layout}":
                    continue
                slots, until = snapshot["slots"], snapshot["until"]
                # A slot whose series began after the snapshot has changed hands.
                same = (state["seen"][slots] > 0) & (state["first_bucket"][slots] < until)
                bank.restore(
                    slots[same], {key: own[same] for key, own in snapshot["state"].items()}
                )
                self.relearn_from[name][slots[same]] = max(until, first)
                loaded.setdefault(chunk, []).append(until)
                stale.discard(f"{_folder(name)}/{chunk}")
        self._until = {at: min(own) for at, own in loaded.items() if len(own) == len(self._banks)}
        return stale

    def _chunks(self) -> range:
        return range(-(-len(self._roster.state) // _CHUNK))


def _folder(bank: str) -> str:
    return f"detectors/{bank.encode().hex()}"
