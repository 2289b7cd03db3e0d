"""Storage in SQLite or PostgreSQL. Every call blocks."""
