"""The one way that Sapma compiles numerics."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk. A kernel lets other threads run meanwhile."""
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    try:
        compiled.enable_caching()  # beside the source, or else in the user's cache folder
    except RuntimeError:
        _announce("No folder can keep the compiled numerics. Set NUMBA_CACHE_DIR to one.")
    return cast(Function, compiled)


@cache
def _announce(message: str = "Compiling the numerics, which later runs find ready.") -> None:
    logging.getLogger(__name__).info(message)


class _Announcer(event.Listener):
    def on_start(self, _: Any) -> None:
        _announce()

    def on_end(self, _: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
