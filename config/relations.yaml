# Notices when a service starts calling other peers than before, even at the same volume.
# An event looks like {"timestamp": "2026-03-02T09:00:00Z", "service": "api", "peer": "db1"}.

monitors:
  - name: calls
    topic: calls                      # not needed to replay files
    max_series: 10000                 # the most sources that are watched
    relations:
      source: service                 # one series for each value, such as service=api
      target: peer
      window: 1h                      # each is compared with the source's previous one
