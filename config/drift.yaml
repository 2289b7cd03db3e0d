# Data drift: do the values that arrive still look as they used to? See docs/drift.md.
#
# An event: {"timestamp": "2026-03-02T09:30:00Z", "region": "eu", "amount": 41.5,
#            "country": "DE", "merchant_code": 5411}

database: sqlite:///sapma.db
kafka: {bootstrap_servers: "localhost:9092"}

monitors:
  - name: payments
    topic: payment-events
    by: [region]                      # each region is compared with its own past
    timezone: Europe/Berlin           # for the time of day and the weekend
    drift:
      fields: [amount, country, merchant_code]
      categorical: [merchant_code]    # its numbers are codes, not amounts
      window: 1h                      # a few hundred events in each is plenty
      max_series: 1000

      # Instead of the stream's own past, compare with a period that was good:
      # reference: {start: 2026-03-02, end: 2026-03-09}
      # or with a file, found relative to this one:
      # reference: {file: training.parquet}
