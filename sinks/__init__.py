"""The output records and where they go."""
