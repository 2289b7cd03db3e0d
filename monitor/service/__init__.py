"""The drivers around the engine: the daemon and replay."""
