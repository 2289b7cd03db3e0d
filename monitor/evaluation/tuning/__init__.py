"""Finds the sensitivity that meets an alarm budget, and what that setting still catches."""
