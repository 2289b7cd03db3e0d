"""A config proposed from a sample, for `sapma init`."""
