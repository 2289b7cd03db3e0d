"""DuckDB computes the workload's aggregates from a file, and nothing else.

Usage: duckdb_query.py FILE EVENTS
"""

import sys

import duckdb

QUERY = """
create table buckets as
select service, time_bucket(interval 1 minute, timestamp::timestamp) as start, count(*) as requests,
    quantile_cont(latency_ms, 0.95) as latency, avg((status >= 500)::int) as errors
from {reader}(?) group by all
"""

if __name__ == "__main__":
    path, events = sys.argv[1], int(sys.argv[2])
    reader = {"jsonl": "read_json", "csv": "read_csv", "parquet": "read_parquet"}
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("set enable_progress_bar = false")
    connection.execute(QUERY.format(reader=reader[path.rpartition(".")[2]]), [path])
    if connection.execute("select sum(requests) from buckets").fetchone() != (events,):
        sys.exit("DuckDB did not count every event.")
