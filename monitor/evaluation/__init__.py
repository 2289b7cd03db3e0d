"""Measuring alarms: against known incidents, plain baselines and another config's alarms."""
