"""The monitor: config, sources, the engine, and the drivers and commands around it."""
