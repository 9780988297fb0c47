"""The `sdbs` command."""

import argparse
import sys
from collections.abc import Callable, Sequence
from typing import Any

import sdbs
from sdbs._cache import command as cache_command
from sdbs._files import command as index_command
from sdbs.service._client import commands as service_commands

# Each is given argparse's subparsers, and adds a command with `set_defaults(run=function)`. That
# function takes the parsed arguments and returns the exit status.
_COMMANDS: list[Callable[[Any], None]] = [
    cache_command.add_command,
    index_command.add_command,
    service_commands.add_commands,
]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="sdbs", description=sdbs.__doc__)
    parser.add_argument("--version", action="version", version=f"sdbs {sdbs.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for add_command in _COMMANDS:
        add_command(commands)
    parsed = parser.parse_args(arguments)
    try:
        return int(parsed.run(parsed))
    except (sdbs.Error, OSError, ValueError) as error:
        print(f"sdbs: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
