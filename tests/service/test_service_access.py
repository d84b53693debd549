"""Who gets in, how a client finds its server, and what it says when it cannot."""

import socket
import socketserver
import stat
import sys
import threading
from contextlib import contextmanager, suppress
from dataclasses import replace

import psutil
import pytest
import zmq
from zmq.utils.monitor import recv_monitor_message

from backend_process import tick_until
from light_backend import outcome, props, reach, run, submit, wait
from light_pipeline import Act
from orbitmesh_protocol import codec, keys, link, session
from orbitmesh_protocol.client import Client
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.keys import Address, key_pair
from orbitmesh_protocol.messages import Hello, Refused

TOKEN = "ab" * 32


def fault_at(address):
    with Client(address) as client:
        listing = client.list_jobs()
        tick_until(client, lambda: client.fault)
        assert not client.connected and not listing.done
        assert address.token not in client.problem
        return client.fault, client.problem


def test_a_wrong_token_gets_nothing(backend):
    fault, problem = fault_at(replace(backend.address, token=TOKEN))
    assert fault == "wrong_token" and "orbitmesh address" in problem


@pytest.mark.parametrize("kind", ["unencrypted", "password", "unlisted key"])
def test_other_clients_get_nothing(backend, client, kind):
    context = zmq.Context()
    dealer = context.socket(zmq.DEALER)
    if kind == "password":
        dealer.plain_username, dealer.plain_password = b"artist", backend.address.token.encode()
    elif kind == "unlisted key":  # the server's public key is no secret
        dealer.curve_serverkey = key_pair(backend.address.token, "server")[0]
        dealer.curve_publickey, dealer.curve_secretkey = zmq.curve_keypair()
    monitor = dealer.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED)
    try:
        dealer.connect(f"tcp://{backend.address.place}")
        with suppress(zmq.Again):  # it has been turned away already
            dealer.send(codec.encode(1, Hello()), zmq.NOBLOCK)
        assert monitor.poll(30_000) and recv_monitor_message(monitor)["event"] == zmq.EVENT_DISCONNECTED
        assert not dealer.poll(200)
    finally:
        dealer.disable_monitor()
        context.destroy(0)
    assert run(client).state == "done"


def test_nothing_listening():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        fault, problem = fault_at(Address(TOKEN, *reserved.getsockname()))
    assert fault == "not_listening" and "orbitmesh serve" in problem


@contextmanager
def plain_server(banner):
    """Says `banner` and waits for the client to leave; with None, hangs up at once."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            if banner is not None:
                self.request.sendall(banner)
                while self.request.recv(100):
                    pass

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield Address(TOKEN, *server.server_address)
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("banner", "fault"),
    [(b"SSH-2.0-OpenSSH_9.6\r\n", "other_service"), (b"", "other_service"), (None, "not_listening")],
    ids=["talks first", "waits, as HTTP does", "an SSH tunnel to nothing"],
)
def test_another_program_on_the_port(banner, fault, monkeypatch):
    monkeypatch.setattr(link, "HANDSHAKE_S", 1.0)
    with plain_server(banner) as address:
        assert fault_at(address)[0] == fault


@contextmanager
def zeromq_server(encrypted):
    context = zmq.Context()
    router = context.socket(zmq.ROUTER)
    if encrypted:
        router.curve_server, router.curve_secretkey = True, key_pair(TOKEN, "server")[1]
    try:
        yield router, Address(TOKEN, "127.0.0.1", router.bind_to_random_port("tcp://127.0.0.1"))
    finally:
        context.destroy(0)


def test_another_zeromq_service():
    with zeromq_server(encrypted=False) as (_, address):
        assert fault_at(address)[0] == "other_service"


@pytest.mark.parametrize(
    ("reply", "fault", "words"),
    [
        (codec.PREFIX.pack(codec.MAGIC, codec.VERSION + 1, 1, 0), "version", "same release"),
        (b"rubbish", "other_service", "cannot be read"),
        (None, "silent", "stopped answering"),
    ],
)
def test_a_server_of_another_version_or_a_broken_one(reply, fault, words, monkeypatch):
    if reply is None:
        monkeypatch.setattr(session, "SILENCE_S", 0.3)
    with zeromq_server(encrypted=True) as (router, address), Client(address) as client:
        tick_until(client, lambda: router.poll(0))
        if reply:
            router.send_multipart([router.recv_multipart()[0], reply])
        assert tick_until(client, lambda: client.fault) == fault and words in client.problem


def test_the_client_starts_no_thread(backend):
    before = threading.active_count()
    with backend.client() as client:
        run(client)
        assert threading.active_count() == before


def test_a_local_client_finds_stops_and_finds_again_its_server(start, tmp_path):
    with Client(home=tmp_path / "home") as client:
        assert tick_until(client, lambda: client.fault) == "no_server"
        backend, _ = start()
        job_id, token = submit(client, Act.GATED), client.address.token
        reach(client, job_id)
        server = psutil.Process(backend.process.pid)
        assert {found.laddr.ip for found in server.net_connections() if found.status == "LISTEN"} == {"127.0.0.1"}

        with Client(backend.address, tmp_path / "elsewhere") as remote, pytest.raises(Refused, match="own machine"):
            wait(remote, remote.stop_server())
        workers = backend.workers()
        wait(client, client.stop_server())
        assert backend.process.wait(30) == 0 and not any(worker.is_running() for worker in workers)
        assert keys.local_address(backend.home) is None

        backend.address = None  # so that it takes another port
        backend.open_gate()
        backend.start()
        assert props(client, outcome(client, job_id)) and client.address.token == token


def test_a_new_token_cuts_off_the_old_one_and_neither_is_logged(start):
    backend, old = start()
    job_id = submit(old, Act.GATED)
    token = keys.make_token(backend.home, replace=True)
    tick_until(old, lambda: old.fault == "wrong_token")
    backend.open_gate()
    with Client(home=backend.home) as local:
        assert props(local, outcome(local, job_id))
    log = backend.log.read_text()
    assert job_id in log and token not in log and backend.address.token not in log
    assert backend.address.token not in repr(backend.address)


@pytest.mark.skipif(sys.platform == "win32", reason="has no mode bits")
def test_only_the_owner_can_read_the_token_and_the_jobs(backend):
    for path in (backend.home / "token", backend.home / "server.json", *backend.data_dir.iterdir()):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077, path


def test_a_damaged_token_file_is_named(tmp_path):
    (tmp_path / "token").write_text("hunter2")
    with pytest.raises(OrbitmeshError, match="new-token"):
        keys.make_token(tmp_path)


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "studio-gpu.example"])
def test_an_address_survives_pasting(host):
    address = Address(TOKEN, host, 7421)
    assert Address.parse(f' "{address.line()}"\r\n') == address
    assert address.is_loopback == ("example" not in host)


@pytest.mark.parametrize(
    "line",
    ["", "gpu:7421", f"orbitmesh://{TOKEN[1:]}@gpu:7421", f"orbitmesh://{TOKEN}@gpu", f"orbitmesh://{TOKEN}@a;b:1"],
)
def test_a_bad_address_is_refused_without_repeating_the_token(line):
    with pytest.raises(OrbitmeshError) as error:
        Address.parse(line)
    assert TOKEN[1:] not in str(error.value)
