"""The YAML config: its models, and reading it with errors that name the fix."""
