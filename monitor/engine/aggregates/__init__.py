"""The ways that a bucket's events become one number."""

from monitor.engine.aggregates.base import Aggregate
from monitor.engine.aggregates.distinct import Distinct
from monitor.engine.aggregates.increase import Increase
from monitor.engine.aggregates.plain import Count, Max, Mean, Min, Share, Sum
from monitor.engine.aggregates.quantile import Quantile

__all__ = ["AGGREGATES", "Aggregate"]

AGGREGATES: dict[str, Aggregate] = {
    "count": Count(),
    "sum": Sum(),
    "mean": Mean(),
    "min": Min(),
    "max": Max(),
    "p50": Quantile(0.5),
    "p90": Quantile(0.9),
    "p95": Quantile(0.95),
    "p99": Quantile(0.99),
    "share": Share(),
    "distinct": Distinct(),
    "increase": Increase(),
}
