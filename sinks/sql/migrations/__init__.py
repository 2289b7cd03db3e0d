"""Alembic migrations. They run on start, and a released one is never edited."""
