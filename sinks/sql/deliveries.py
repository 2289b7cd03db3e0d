"""Takes notifications off the queue: in order for each route and monitor, and at least once."""

from collections.abc import Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, delete, exists, func, select, update

from sinks.records import Alarm
from sinks.sql.alarms import read_alarms
from sinks.sql.database import Database
from sinks.sql.statements import in_parts
from sinks.sql.tables import alarms, announcements, outbox
from sinks.times import DAY, SECOND

GROUP_FROM = 10  # alarms
LEASE = 30 * SECOND  # Then the sender is taken for dead, and the message is sent again.
KEPT_FOR = 30 * DAY
_PRUNED_AT_ONCE = 5000


class Claim(NamedTuple):
    route: str
    key: str
    transition: str
    alarms: list[Alarm]  # as they stand now
    attempts: int
    queued_at: int


def queue_lengths(database: Database, route: str, monitors: Sequence[str]) -> dict[str, int]:
    """By monitor. Groups that have ended join the queue first."""
    row, said = outbox.c, announcements.c
    own = row.route == route, row.monitor.in_(monitors)
    held = select(row.key).where(*own, row.state == "held").distinct()
    lengths = select(row.monitor, func.count()).where(*own, row.state == "pending")
    with database.reading() as connection:
        over = [
            key
            for key in connection.scalars(held).all()
            if not connection.scalar(select(exists().where(said.group == key.partition("/")[0])))
        ]
        found = dict(connection.execute(lengths.group_by(row.monitor)).all())
    if not over:
        return found
    with database.writing() as connection:
        released = update(outbox).where(row.key.in_(over), row.state == "held")
        connection.execute(released.values(state="pending"))
    return queue_lengths(database, route, monitors)


def claim(
    database: Database, route: str, monitor: str, now: int, mirrors: bool, in_a_hurry: bool = False
) -> Claim | None:
    """The oldest message, if it is due. In a hurry, nothing is waited for but a lease."""
    row = outbox.c
    waiting = row.route == route, row.state == "pending", row.monitor == monitor
    with database.writing() as connection:
        oldest = select(outbox).where(*waiting).order_by(row.id).limit(1).with_for_update()
        head = connection.execute(oldest).first()
        if head is None or (head.due_at > now and (head.is_sealed or not in_a_hurry)):
            return None
        key = head.key if head.is_sealed else _seal(connection, head, waiting, mirrors)
        members = row.route == route, row.key == key, row.state == "pending"
        connection.execute(update(outbox).where(*members).values(due_at=now + LEASE))
    with database.reading() as connection:
        told_of = alarms.c.id.in_(select(row.alarm_id).where(*members))
        found = read_alarms(connection, told_of, with_signals=False)
        found[:1] = read_alarms(connection, alarms.c.id == found[0].id) if found else []
    return Claim(route, key, head.transition, found, head.attempts, head.queued_at)


def _seal(
    connection: Connection, head: Row[Any], waiting: Sequence[ColumnElement[bool]], mirrors: bool
) -> str:
    """Settles for good which alarms the message tells of, so that its key stays the same."""
    row, peers, overtaken = outbox.c, dict[int, str](), set[str]()
    light = select(row.id, row.alarm_id, row.transition, row.is_sealed)
    for it in connection.execute(light.where(*waiting, row.kind == head.kind).order_by(row.id)):
        if it.transition == head.transition and not it.is_sealed and it.alarm_id not in overtaken:
            peers[it.id] = it.alarm_id
        overtaken.add(it.alarm_id)  # Its later transitions must wait for this one.
    key: str = head.key
    if len(peers) < (2 if mirrors else GROUP_FROM):
        peers = {head.id: head.alarm_id}
    else:
        group = "group-" + blake2b(f"{head.route} {key}".encode(), digest_size=8).hexdigest()
        key = f"{group}/{head.transition}"
        if head.transition == "raised" and not mirrors:
            said = announcements.c
            for some in in_parts(list(peers.values())):
                own = update(announcements).where(said.route == head.route, said.alarm_id.in_(some))
                connection.execute(own.values(group=group))
                ends = update(outbox).where(*waiting, row.alarm_id.in_(some))
                ends = ends.where(row.transition == "ended")  # of those that are over already
                connection.execute(ends.values(key=f"{group}/ended", state="held", is_sealed=True))
    for ids in in_parts(list(peers)):
        connection.execute(update(outbox).where(row.id.in_(ids)).values(key=key, is_sealed=True))
    return key


def settle(database: Database, claim: Claim, state: str, at: int, error: str | None = None) -> None:
    """`at` is when a pending message is due again, or else when this was decided."""
    row = outbox.c
    members = row.route == claim.route, row.key == claim.key, row.state == "pending"
    outcome = {"state": state, "due_at": at, "attempts": claim.attempts + 1, "error": error}
    with database.writing() as connection:
        connection.execute(update(outbox).where(*members).values(outcome))


def announced(database: Database, route: str, monitors: Sequence[str]) -> list[Alarm]:
    """The open alarms that the route has been told of, without their signals."""
    told = select(announcements.c.alarm_id).where(announcements.c.route == route)
    with database.reading() as connection:
        own = alarms.c.id.in_(told), alarms.c.monitor.in_(monitors)
        return read_alarms(connection, *own, with_signals=False)


def prune(database: Database, now: int) -> bool:
    """True if more may remain."""
    old = select(outbox.c.id).where(outbox.c.due_at < now - KEPT_FOR, outbox.c.state != "held")
    with database.writing() as connection:
        some = outbox.c.id.in_(old.limit(_PRUNED_AT_ONCE).correlate(None))
        return connection.execute(delete(outbox).where(some)).rowcount == _PRUNED_AT_ONCE
