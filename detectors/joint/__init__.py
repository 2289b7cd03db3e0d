"""Methods that read all the metrics of a series at once."""
