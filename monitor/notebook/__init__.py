"""The Python API: DataFrames in, DataFrames out."""
