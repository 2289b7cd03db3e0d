"""The first tables and views."""

from alembic import op

revision = "0001"
down_revision = None

_WORDS = {
    "sqlite": {
        "serial": "integer",
        "bytewise": "text",
        "moment": "text",
        "json": "json",
        "bytes": "blob",
        "real": "double",
        "clustered": "without rowid",
        "any_length": "",
    },
    "postgresql": {
        "serial": "bigserial",
        "bytewise": 'text collate "C"',
        "moment": "timestamptz",
        "json": "jsonb",
        "bytes": "bytea",
        "real": "double precision",
        "clustered": "",
        "any_length": "using hash",
    },
}

_SCHEMA = """
create table configs (hash text not null primary key, settings {json} not null);
create table monitors (
    name text not null primary key, written_by text not null, config_hash text not null
);
create table shards (
    id {serial} not null primary key, monitor text not null, number integer not null,
    epoch bigint not null, commits bigint not null, closed_until {moment},
    constraint shards_by_monitor unique (monitor, number)
);
create table shard_offsets (
    shard_id integer not null, topic text not null, partition integer not null,
    next_offset bigint not null,
    primary key (shard_id, topic, partition)
);
create table shard_state (
    shard_id integer not null, name text not null, data {bytes} not null,
    primary key (shard_id, name)
);
create table shard_totals (
    shard_id integer not null, outcome text not null, events bigint not null,
    primary key (shard_id, outcome)
);
create view ingest_totals as
select monitor, outcome, cast(sum(events) as bigint) as events
from shard_totals join shards on shards.id = shard_id
group by monitor, outcome;

create table shard_health (
    shard_id integer not null primary key, seen_at {moment} not null, lag bigint not null,
    series bigint not null
);

create table rejects (
    id {serial} not null primary key, monitor text not null, position text not null,
    reason text not null, payload text not null, stream_time {moment}, shard_id integer not null
);
create index rejects_by_monitor on rejects (monitor, id);

create table series_names (
    shard_id integer not null, id integer not null, name text not null, first_ms bigint not null,
    until_ms bigint not null,
    primary key (shard_id, id)
);
create index series_names_by_name on series_names {any_length} (name);
create index series_names_by_lease on series_names (shard_id, until_ms);
create table metric_names (
    shard_id integer not null, id integer not null, name text not null, first_ms bigint not null,
    until_ms bigint not null,
    primary key (shard_id, id)
);
create index metric_names_by_name on metric_names {any_length} (name);
create index metric_names_by_lease on metric_names (shard_id, until_ms);
create table bucket_starts (
    shard_id integer not null, start_ms bigint not null, bucket_start {moment} not null,
    primary key (shard_id, start_ms)
) {clustered};
create index bucket_starts_by_time on bucket_starts (shard_id, bucket_start);
create table bucket_values (
    start_ms bigint not null, value {real}, events bigint not null, coverage {real} not null,
    expected {real}, expected_low {real}, expected_high {real},
    shard_id integer not null, series_id integer not null, metric_id integer not null,
    score_thousandths integer, verdict smallint,
    primary key (shard_id, start_ms, series_id, metric_id)
) {clustered};
create view buckets as
select shards.monitor, s.name as series, m.name as metric, t.bucket_start,
    v.value, v.events, v.coverage, v.expected, v.expected_low, v.expected_high,
    cast(v.score_thousandths as {real}) / 1000 as score,
    case v.verdict
        when 0 then 'not_covered' when 1 then 'warming_up' when 2 then 'under_threshold'
        when 3 then 'direction' when 4 then 'min_change' when 5 then 'habit' when 6 then 'newcomer'
        when 7 then 'unconfirmed' when 8 then 'min_duration' when 9 then 'alarm'
        when 10 then 'combined' when 11 then 'paused'
    end as verdict
from shards
join series_names s on s.shard_id = shards.id
join bucket_starts t on t.shard_id = shards.id
-- "+ 0" leads both planners to look each bucket up by its start, and not to scan the shard.
join bucket_values v
    on v.shard_id = t.shard_id + 0 and v.start_ms = t.start_ms + 0 and v.series_id = s.id
join metric_names m on m.shard_id = shards.id and m.id = v.metric_id;

create table window_findings (
    shard_id integer not null, series_id integer not null, window_start {moment} not null,
    watch text not null, field text not null, window_end {moment} not null,
    events bigint not null, coverage {real} not null, findings {json} not null,
    primary key (shard_id, series_id, window_start, watch, field)
);
create index window_findings_by_end on window_findings (shard_id, window_end);

create table revisions (latest bigint not null);
insert into revisions values (0);
create table shard_alarms (
    id {bytewise} not null primary key, revision bigint not null, monitor text not null,
    series text not null, key {json} not null, kind text not null,
    started_at {moment} not null, raised_at {moment} not null, ended_at {moment}, resolution text,
    score {real} not null, secondary_score {real} not null, evidence_count bigint not null,
    metric text, direction text, observed {real}, expected {real}, events bigint not null,
    summary text not null, config_hash text not null, shard_id integer not null
);
create index alarms_by_revision on shard_alarms (revision);
create index alarms_by_end on shard_alarms (ended_at, shard_id);
create index alarms_by_monitor on shard_alarms (monitor, ended_at);
create index alarms_by_kind on shard_alarms (kind, ended_at);
create index alarms_by_series on shard_alarms {any_length} (series);
create index alarms_by_tie_break
on shard_alarms (score desc, secondary_score desc, evidence_count desc, id);
create view alarms as
select id, revision, monitor, series, key, kind, started_at, raised_at, ended_at, resolution,
    score, secondary_score, evidence_count, metric, direction, observed, expected, events,
    summary, config_hash
from shard_alarms;
create view open_alarms as select * from alarms where ended_at is null;
create table signals (
    alarm_id {bytewise} not null, ordinal integer not null, method text not null, metric text,
    bucket_start {moment} not null, score {real} not null, observed {real}, expected {real},
    primary key (alarm_id, ordinal)
);

create table silences (
    id {serial} not null primary key, monitor text, series text, key {json} not null, kind text,
    starts_at {moment} not null, ends_at {moment} not null, pause_learning boolean not null,
    reason text not null
);
create index silences_by_end on silences (ends_at);

create table announcements (
    alarm_id {bytewise} not null, route text not null, score {real} not null,
    escalations integer not null, "group" text,
    primary key (alarm_id, route)
);
create index announcements_by_group on announcements ("group");
create table outbox (
    id {serial} not null primary key, route text not null, monitor text not null,
    kind text not null, alarm_id {bytewise} not null, transition text not null, key text not null,
    state text not null, is_sealed boolean not null, attempts integer not null,
    queued_at {moment} not null, due_at {moment} not null, error text
);
create index outbox_in_order on outbox (state, route, monitor, id);
create index outbox_by_key on outbox (key);
create index outbox_by_alarm on outbox (alarm_id);
create view notifications as
select route, monitor, alarm_id, transition, key, state, attempts, queued_at,
    case when state = 'sent' then due_at end as sent_at, error
from outbox;

create table marks (
    alarm_id {bytewise} not null primary key, mark text not null, monitor text not null,
    series text not null, kind text not null, started_at {moment} not null,
    raised_at {moment} not null, marked_at {moment} not null
);
create table incidents (
    id {serial} not null primary key, monitor text not null, series text not null,
    started_at {moment} not null, ended_at {moment} not null, source text not null,
    alarm_id {bytewise}
);
create table evaluations (
    id {serial} not null primary key, monitor text not null, evaluated_at {moment} not null,
    slack_seconds {real} not null, incidents integer not null, caught integer not null,
    false_alarms integer not null, precision {real}, recall {real}, f1 {real},
    median_delay_seconds {real}, false_alarms_per_series_day {real}, source text not null
)
"""

_WINDOW_VIEW = """
create view {view} as
select shards.monitor, s.name as series, w.window_start, w.window_end, w.events, w.coverage,
    {columns}
from shards
join series_names s on s.shard_id = shards.id
join window_findings w on w.shard_id = shards.id and w.series_id = s.id
where w.watch = '{watch}'
"""
_FINDINGS = {
    "column": "w.{name}",
    "text": "w.findings ->> '{name}'",
    "count": "cast(cast(w.findings ->> '{name}' as numeric) as bigint)",
    "real": "cast(w.findings ->> '{name}' as {real})",
    "json": "w.findings -> '{name}'",
}
_WINDOW_VIEWS = {
    ("drift_windows", "drift"): {
        "column": "field",
        "text": "type verdict",
        "count": "reference_events",
        "real": """score psi jensen_shannon kolmogorov_smirnov wasserstein chi_squared p_value
            null_share reference_null_share""",
        "json": "new_categories gone_categories distribution",
    },
    ("relation_windows", "relations"): {
        "text": "verdict",
        "real": "score jaccard usual_jaccard",
        "count": "continuing new gone",
        "json": "new_targets gone_targets",
    },
    ("model_windows", "model"): {
        "text": "task verdict",
        "count": "predictions labelled",
        "real": """score label_share accuracy precision recall specificity f1 roc_auc log_loss
            brier calibration_error mae rmse bias estimated_accuracy estimated_precision
            estimated_recall estimated_f1 estimated_roc_auc sample_share""",
        "json": "reliability class_shares",
    },
}


def upgrade() -> None:
    words = _WORDS[op.get_bind().dialect.name]
    for statement in _SCHEMA.format(**words).split(";"):
        op.execute(statement)
    if op.get_bind().dialect.name == "postgresql":  # Compressing floats is slow, and gains little.
        op.execute("alter table shard_state alter data set storage external")
    for (view, watch), kinds in _WINDOW_VIEWS.items():
        columns = ", ".join(
            f'{_FINDINGS[kind].format(name=name, **words)} as "{name}"'
            for kind, names in kinds.items()
            for name in names.split()
        )
        op.execute(_WINDOW_VIEW.format(view=view, watch=watch, columns=columns))
