import pytest

from monitor.evaluation.events import match, measure
from monitor.evaluation.history import History
from sinks.times import MINUTE
from tests.sinks.samples import alarm, at

INCIDENT = ("region=eu", at(10), at(20))


def history(*minutes, **fields):
    alarms = [alarm(raised_at=at(minute), **fields) for minute in minutes]
    spans = {"region=eu": (at(0), at(1440)), "region=us": (at(0), at(1440))}
    return History("shop", MINUTE, "UTC", alarms, spans)


@pytest.mark.parametrize(
    ("slack", "catching"), [(0, range(11, 22)), (2 * MINUTE, range(9, 24))], ids=["exact", "slack"]
)
def test_an_alarm_counts_if_the_bucket_that_triggered_it_touches_the_incident(slack, catching):
    caught = [minute for minute in range(30) if match(history(minute), [INCIDENT], slack).delays]
    assert caught == list(catching)


def test_an_incident_counts_once_and_its_first_alarm_sets_the_delay():
    scored = measure("shop", match(history(15, 12, 500), [INCIDENT, ("region=us", at(5), at(9))]))
    assert (scored.incidents, scored.caught, scored.false_alarms) == (2, 1, 1)
    assert (scored.precision, scored.recall, scored.f1) == (0.5, 0.5, 0.5)
    assert (scored.median_delay_seconds, scored.false_alarms_per_series_day) == (120, 0.5)


def test_one_alarm_can_catch_two_incidents_that_overlap():
    tally = match(history(16), [INCIDENT, ("region=eu", at(15), at(30))])
    assert (tally.delays, tally.false_alarms) == ([6 * MINUTE, MINUTE], 0)


def test_an_early_alarm_within_the_slack_has_no_negative_delay():
    assert match(history(9), [INCIDENT], slack=5 * MINUTE).delays == [0]


def test_an_alarm_on_another_series_is_false_and_no_data_is_neither():
    elsewhere = match(history(12, series="region=us"), [INCIDENT])
    silence = match(history(12, 500, kind="NO_DATA"), [INCIDENT])
    assert (elsewhere.delays, elsewhere.false_alarms) == ([], 1)
    assert (silence.delays, silence.false_alarms) == ([], 0)


def test_a_figure_with_nothing_to_divide_by_is_absent():
    scored = measure("shop", match(history(), [INCIDENT]))
    assert (scored.precision, scored.recall, scored.f1) == (None, 0, 0)
    assert scored.median_delay_seconds is None


def test_the_total_pools_counts_and_does_not_average_rates():
    total = measure(None, match(history(11), [INCIDENT]), match(history(1, 2, 3), [INCIDENT]))
    assert (total.precision, total.recall) == (0.25, 0.5)
