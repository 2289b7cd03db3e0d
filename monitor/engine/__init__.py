"""Columns in, closed buckets and alarm changes out. No I/O and no clock."""
