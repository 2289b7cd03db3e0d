"""Event-level metrics of alarms against known incidents."""
