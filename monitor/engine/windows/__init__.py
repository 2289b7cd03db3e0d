"""Watches that judge a window of many buckets at once: drift, relations and a model."""
