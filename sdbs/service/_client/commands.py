"""`sdbs serve` and `sdbs status`."""

import argparse
import json
import signal
import sys
import time
from dataclasses import fields
from typing import Any

from sdbs._display import Table
from sdbs.service._client.cluster import LocalCluster, connect
from sdbs.service._transports.transport import Options

_TIMES = [field.name for field in fields(Options) if field.name != "worker_slots"]


def add_commands(commands: Any) -> None:
    serve = commands.add_parser("serve", help="run a local cluster, and print its address")
    serve.add_argument("--workers", type=int, metavar="N", help="default: one for each CPU")
    for name in _TIMES:
        serve.add_argument(
            f"--{name.replace('_', '-')}",
            type=float,
            default=getattr(Options, name),
            metavar="SECONDS",
            help="default: %(default)s",
        )
    serve.set_defaults(run=_serve)
    status = commands.add_parser("status", help="show a cluster's workers and iterations")
    status.add_argument("address", metavar="ADDRESS", help="as printed by sdbs serve")
    status.add_argument("--json", action="store_true", help="print the whole state as JSON")
    status.set_defaults(run=_status)


def _serve(arguments: argparse.Namespace) -> int:
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, lambda *_: sys.exit(0))
    options = {name: getattr(arguments, name) for name in _TIMES}
    with LocalCluster(arguments.workers, **options) as cluster:
        print(cluster.address, flush=True)
        while True:
            time.sleep(1)
            cluster._session().ask("ping")  # raises once the dispatcher is gone


def _status(arguments: argparse.Namespace) -> int:
    if arguments.address.startswith("ray:"):
        from sdbs.service._transports.on_ray import attach

        attach()
    with connect(arguments.address) as cluster:
        state = cluster.state()
    if arguments.json:
        print(json.dumps(state, indent=2))
        return 0
    print(f"{state['address']}: dispatcher {state['pid']}, {len(state['datasets'])} datasets")
    _print_table("workers", state["workers"], "index address pid state restarts")
    columns = "id job policy epoch clients splits elements finished"
    _print_table("iterations", state["iterations"], columns)
    return 0


def _print_table(title: str, rows: list[dict[str, Any]], columns: str) -> None:
    names = columns.split()
    cells = [[repr(row[n]) if n == "job" else str(row[n]) for n in names] for row in rows]
    print(f"\n{Table(f'{len(rows)} {title}', header=names, rows=cells, labels=len(names)).text()}")
