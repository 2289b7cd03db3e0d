"""The page, the JSON API and the offline report."""
