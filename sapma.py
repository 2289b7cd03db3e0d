"""Sapma's public Python API. Whatever is not exported here may change in any release."""

from importlib.metadata import version

__all__ = ["__version__"]
__version__ = version("sapma")
