"""What a service needs from the machine that it runs on."""

import shutil
import socket
from contextlib import ExitStack


class NotInstalled(Exception):
    """A program that a service needs is missing. The message says what to install."""


def find_program(name, install, search_path=None):
    if found := shutil.which(name, path=search_path):
        return found
    raise NotInstalled(f"{name} was not found. Install {install}.")


def free_ports(count):
    """Loopback ports that nothing listens on. All are held at once, so that they differ."""
    with ExitStack() as stack:
        listeners = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in listeners]
