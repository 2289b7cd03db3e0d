"""What the peers do with a closed bucket: river's cheapest scorer, on each of three metrics."""

from collections import defaultdict

from river import anomaly

_SCORERS = defaultdict(lambda: anomaly.GaussianScorer(grace_period=36))


def score(key: str, latencies: list[float], errors: int) -> float:
    count, highest = len(latencies), 0.0
    p95 = sorted(latencies)[int(0.95 * (count - 1))]
    for metric, value in (("requests", count), ("latency", p95), ("errors", errors / count)):
        scorer = _SCORERS[key, metric]
        highest = max(highest, scorer.score_one(None, value))
        scorer.learn_one(None, value)
    return highest
