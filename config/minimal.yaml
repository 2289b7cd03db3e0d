# The least that a config can say. It counts a topic's JSON events each minute, by their
# "timestamp" field, reading from localhost:9092 and storing in ./sapma.db.

monitors:
  - name: orders
    topic: orders                     # not needed to replay files
    metrics:
      orders: {agg: count}
