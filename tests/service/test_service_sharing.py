"""Several artists on one workstation, and one at the end of a slow line."""

import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import replace

import pytest

from light_backend import outcome, props, reach, run, submit, wait
from light_pipeline import Act, png
from orbitmesh.cli import main
from orbitmesh.service.handler import CLEARED_AT_ONCE
from orbitmesh_protocol import client as clients
from orbitmesh_protocol import keys, session
from orbitmesh_protocol.client import Client
from orbitmesh_protocol.messages import ListJobs, Refused


def colleague_of(backend):
    return Client(backend.address, backend.folder / "colleague")


def test_a_clients_first_job_is_admitted_to_a_full_queue_and_clients_take_turns(start):
    backend, anna = start(limits={"queue_length": 4})
    hers = [submit(anna, Act.GATED)]
    reach(anna, hers[0])
    hers += [submit(anna) for _ in range(2)]
    with colleague_of(backend) as ben, Client(backend.address, backend.folder / "third") as cleo:
        his = [submit(ben)]
        for client in (anna, ben):
            with pytest.raises(Refused, match="queue is full"):
                submit(client)
        theirs = submit(cleo)
        order = [hers[0], his[0], theirs, hers[1], hers[2]]
        assert [wait(ben, ben.status(job_id)).ahead for job_id in order[1:]] == [1, 2, 3, 4]
        backend.open_gate()
        outcome(anna, hers[-1])
    assert [line.split()[3] for line in backend.log.read_text().splitlines() if " running on " in line] == order


def test_two_long_lists_alternate(start):
    backend, anna = start()
    reach(anna, submit(anna, Act.GATED))
    with colleague_of(backend) as ben:
        jobs = [submit(client) for client in (anna, anna, anna, ben, ben, ben)]
    assert [wait(anna, anna.status(job_id)).ahead for job_id in jobs] == [2, 4, 6, 1, 3, 5]


def test_a_colleague_can_look_but_neither_finishes_a_job_nor_makes_it_droppable(backend, client):
    job_id = submit(client, Act.GATED)
    job = reach(client, job_id)
    with colleague_of(backend) as colleague:
        assert client.owns(job) and not colleague.owns(job)
        with pytest.raises(Refused, match="Only the account that started"):
            wait(colleague, colleague.finish(job_id))
        assert not wait(client, client.status(job_id)).finishing
        wait(client, client.finish(job_id))
        job = outcome(colleague, job_id)
        assert props(colleague, job) and job.finishing and "finished early" in job.notices[-1]
        assert not wait(colleague, colleague.mark_fetched(job_id)).fetched
        assert "Someone else" in wait(colleague, colleague.cancel(submit(client, Act.GATED))).notices[-1]
    with backend.client() as tomorrow:
        assert wait(tomorrow, tomorrow.mark_fetched(job_id)).fetched


def test_a_home_that_cannot_be_written_still_gives_one_id(tmp_path):
    (tmp_path / "file").touch()
    home = tmp_path / "file" / "home"
    assert keys.client_id(home) == keys.client_id(home) != keys.client_id(tmp_path)


def test_the_quota_names_cancelled_jobs_and_one_command_clears_them(start, monkeypatch, capsys):
    backend, client = start(limits={"quota_bytes": 7_900_000})
    monkeypatch.setenv("ORBITMESH_HOME", str(backend.home))
    done = run(client)
    with colleague_of(backend) as colleague:
        theirs = run(colleague, Act.REFUSE)
    with pytest.raises(Refused, match=r"Cancelled and failed jobs hold \d\.\d MB: `orbitmesh jobs clear`"):
        for _ in range(100):
            job_id = submit(client, Act.GATED)
            reach(client, job_id)
            wait(client, client.cancel(job_id))
    aborted = len(wait(client, client.list_jobs())) - 2
    assert aborted > CLEARED_AT_ONCE, "it should take more than one request"
    assert main(["jobs", "clear"]) == 0 and f"Deleted {aborted} cancelled" in capsys.readouterr().out
    assert [job.id for job in wait(client, client.list_jobs())] == [theirs.id, done.id]
    assert main(["jobs", "clear", "--all"]) == 0
    assert [job.id for job in wait(client, client.list_jobs())] == [done.id] and props(client, run(client))


def test_cancelling_one_job_asks_for_one_page_and_listing_for_few(backend, client, monkeypatch):
    jobs = [submit(client, Act.GATED) for _ in range(30)]
    ask, asked = Client._ask, []
    monkeypatch.setattr(Client, "_ask", lambda self, request: asked.append(type(request)) or ask(self, request))
    assert main(["jobs", "cancel", jobs[3][:8], "--backend", backend.address.line()]) == 0
    assert asked.count(ListJobs) == 1 and wait(client, client.status(jobs[3])).state == "cancelled"
    assert main(["jobs", "--backend", backend.address.line()]) == 0 and asked.count(ListJobs) <= 3
    for job_id in reversed(jobs):
        wait(client, client.delete(job_id))


@contextmanager
def slow_line(address, line):
    """A relay that carries `line["bytes_per_s"]` each way."""

    def carry(source, sink):
        with suppress(OSError):
            while data := source.recv(4096):
                time.sleep(len(data) / line["bytes_per_s"])
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection((address.host, address.port)) as server:
                threading.Thread(target=carry, args=(server, self.request), daemon=True).start()
                carry(self.request, server)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, args=(0.01,)).start()
        try:
            yield replace(address, port=relay.server_address[1])
        finally:
            relay.shutdown()


@pytest.mark.parametrize("slows_at", [0.0, 0.4], ids=["from the start", "once the pieces have grown"])
def test_transfers_end_on_a_line_too_slow_for_a_whole_piece(backend, monkeypatch, slows_at):
    """80 kbit/s and the client's limits, all sped up twenty times."""
    for module, name in ((session, "SILENCE_S"), (clients, "QUICK_PIECE_S"), (clients, "SLOW_PIECE_S")):
        monkeypatch.setattr(module, name, getattr(module, name) / 20)
    line, start = {"bytes_per_s": 10**9}, clients.Client._pieces

    def pieces(self, first, end, request, kind, take):
        def slowing(offset, length):
            if offset >= slows_at * end:
                line["bytes_per_s"] = 20 * 10_000
            return request(offset, length)

        return start(self, first, end, slowing, kind, take)

    monkeypatch.setattr(Client, "_pieces", pieces)
    with slow_line(backend.address, line) as address, Client(address) as client:
        job = run(client, picture=png(380), texture_size=270)
        assert props(client, job)[0].albedo == png(270)
