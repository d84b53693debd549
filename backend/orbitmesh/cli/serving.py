"""The commands that run a backend and hand out its address."""

import argparse
import logging
import socket
import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial

from orbitmesh_protocol import keys
from orbitmesh_protocol.options import check_number

from . import settings


def serve(args: argparse.Namespace) -> int:
    from ..runtime import weights
    from ..service import server
    from ..service.limits import LIMITS

    limits = LIMITS
    if args.quota is not None:
        check_number("quota in GB", args.quota, (0.001, 10**6), whole=False)
        limits = replace(limits, quota_bytes=round(args.quota * 1e9))
    if args.queue_length is not None:
        check_number("queue length", args.queue_length, (1, 10_000))
        limits = replace(limits, queue_length=args.queue_length)
    settings.check_hang_after(args)
    if args.checkpoint is not None:
        settings.checkpoint_model(args.checkpoint)  # a wrong file is refused now, not by the first job

    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    log = logging.getLogger("orbitmesh")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    with suppress(KeyboardInterrupt):  # the ordinary way to stop a server
        server.serve(
            args.listen,
            args.data_dir or keys.default_home() / "data",
            settings.pipeline_factory(args),
            None if args.device is None else [name.strip() for name in args.device.split(",")],
            weights_status=partial(weights.sv3d_status, checkpoint=args.checkpoint),
            limits=limits,
            hang_s=args.hang_after,
        )
    return 0


def address(args: argparse.Namespace) -> int:
    home = keys.default_home()
    record = keys.LocalServer.read(home)
    host, port = (record.host, record.port) if record else (keys.LOOPBACK, keys.DEFAULT_PORT)
    token = keys.make_token(home)
    if not record:
        print("No backend is running; this is the address of a plain `orbitmesh serve`.", file=sys.stderr)
    elif keys.Address(token, host, port).is_loopback:
        print("Only this machine and SSH tunnels reach this backend; see `orbitmesh serve --help`.", file=sys.stderr)
    host = args.host or (socket.gethostname() if host in keys.WILDCARDS else host)
    print(keys.Address(token, *keys.split_host_port(keys.join_host_port(host, port))).line())
    return 0


def new_token(_: argparse.Namespace) -> int:
    keys.make_token(keys.default_home(), replace=True)
    print("The token is replaced, also in a running backend. `orbitmesh address` prints the new address.")
    return 0
