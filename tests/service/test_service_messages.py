"""Malformed, oversized and out-of-order messages, for the decoder and for a real server."""

import hashlib
import json
import uuid

import pytest
import zmq
from hypothesis import given, settings
from hypothesis import strategies as st

from light_backend import outcome, props, run
from light_pipeline import png, request
from orbitmesh.service import scheduler
from orbitmesh.service.handler import PAGE_BYTES
from orbitmesh_protocol import codec
from orbitmesh_protocol import messages as m
from orbitmesh_protocol.job_spec import NAME_CHARACTERS, NOTE_CHARACTERS
from orbitmesh_protocol.keys import key_pair

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)


def blob_of(data):
    return m.Blob(len(data), hashlib.sha256(data).hexdigest())


ID, PICTURE = "0" * 32, png()
BLOB = blob_of(PICTURE)
SPEC = m.JobSpec(**{**request(), "picture": BLOB}, name="chair")
REQUESTS = [
    m.Hello(),
    m.ListJobs(3),
    m.Stop("key"),
    m.Clear(client=ID),
    m.Put(ID, BLOB, 0, PICTURE),
    m.Submit(ID, SPEC),
    m.Get(ID, BLOB, 0),
    *(kind(ID) for kind in (m.Status, m.Cancel, m.Finish, m.Fetched, m.Delete)),
]
JOB = m.Job(ID, SPEC, seconds_left=1.5, notices=("a",), views=(BLOB,) * 21)
REPLIES = [
    m.ServerInfo(
        "a", "1", (m.Device("CPU", "idle"),), (m.WeightsStatus("sv3d_p", "ready", "page"),), m.Limits(1, 2, 3, 4)
    ),
    m.JobPage((JOB,), True),
    JOB,
    m.Cleared(1, 2, False),
    m.Stored(1),
    m.Piece(b"\0\1"),
    m.Done(),
    m.Refusal("quota", "Full."),
]

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.sampled_from([10**400, "../token", -1]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=4,
)


def framed(header, data=b"", version=codec.VERSION):
    return codec.PREFIX.pack(codec.MAGIC, version, 7, len(header)) + header + data


@st.composite
def damaged(draw, messages):
    """A good message with one field, at any depth, replaced or removed; or cut short, or with a byte changed."""
    frame = codec.encode(7, draw(st.sampled_from(messages)))
    harm, at = draw(st.sampled_from(["replace", "replace", "remove", "cut", "flip"])), draw(st.integers(0, 10**6))
    at %= len(frame)
    if harm in ("cut", "flip"):
        return frame[:at] + (b"" if harm == "cut" else bytes([frame[at] ^ draw(st.integers(1, 255))]) + frame[at + 1 :])
    end = codec.PREFIX.size + codec.PREFIX.unpack_from(frame)[3]
    node = fields = json.loads(frame[codec.PREFIX.size : end])

    def places(node):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node[:1]):
            yield node, key
            if isinstance(child, dict | list):
                yield from places(child)

    node, key = list(places(fields))[at % len(list(places(fields)))]
    if harm == "remove":
        del node[key]
    else:
        node[key] = draw(values)
    return framed(json.dumps(fields).encode(), frame[end:])


@pytest.fixture(scope="module")
def ask(backend):
    """Sends frames as they are, with the right token, and returns the decoded reply."""
    context = zmq.Context()
    dealer = context.socket(zmq.DEALER)
    dealer.curve_serverkey = key_pair(backend.address.token, "server")[0]
    dealer.curve_publickey, dealer.curve_secretkey = key_pair(backend.address.token, "client")
    dealer.rcvtimeo = 30_000
    dealer.connect(f"tcp://{backend.address.place}")

    def ask(message, *more):
        frame = message if isinstance(message, bytes) else codec.encode(7, message)
        dealer.send_multipart([frame, *more])
        reply = dealer.recv()
        assert codec.request_id(reply) == codec.request_id(frame)
        return codec.decode(reply, m.REPLIES)

    ask.socket = dealer
    yield ask
    context.destroy(0)


def test_every_message_survives_the_codec():
    assert {type(message) for message in REQUESTS + REPLIES} == {*m.REQUESTS, *m.REPLIES}
    for message in REQUESTS + REPLIES:
        assert codec.decode(codec.encode(1, message), m.REQUESTS + m.REPLIES) == message


def test_the_fullest_page_of_jobs_fits_in_a_frame():
    wide = "\N{CHAIR}"  # twelve bytes in JSON
    spec = m.JobSpec(**{**vars(SPEC), "name": wide * NAME_CHARACTERS, "note": wide * NOTE_CHARACTERS})
    text, many = wide * scheduler.TEXT_CHARACTERS, (BLOB,) * 21
    job = m.Job(ID, spec, error=text, notices=(text,) * scheduler.KEPT, views=many, previews=many, props=many)
    assert PAGE_BYTES + len(codec.encode(1, m.JobPage((job,), True))) <= codec.FRAME_BYTES


@seeded
@given(damaged(REQUESTS + REPLIES) | st.binary())
def test_the_decoder_refuses_or_returns_a_sound_message(frame):
    kinds = m.REQUESTS + m.REPLIES
    try:
        message = codec.decode(frame, kinds)
    except m.Refused as refusal:
        assert refusal.code in ("malformed", "invalid", "version") and str(refusal).endswith(".")
    else:
        assert codec.decode(codec.encode(1, message), kinds) == message


@seeded
@given(frame=damaged(REQUESTS) | damaged(REPLIES) | st.binary())
def test_the_server_refuses_what_is_malformed_and_keeps_answering(ask, frame):
    reply = ask(frame)
    try:
        codec.decode(frame, m.REQUESTS)
    except m.Refused as refusal:
        assert reply == m.Refusal(refusal.code, str(refusal))
    assert getattr(reply, "code", None) not in ("internal", "disk")
    assert isinstance(ask(m.Hello()), m.ServerInfo)


def with_spec(**fields):
    header = {"type": "Submit", "job_id": ID, "spec": {**json.loads(codec.to_json(SPEC)), **fields}}
    return framed(json.dumps(header).encode())


@pytest.mark.parametrize(
    ("frame", "code", "words"),
    [
        (framed(b'{"type":"Hello"}', version=1), "version", "protocol versions"),
        (framed(b"[" * 100_000), "malformed", "JSON"),
        (framed(b'{"type":"Status","job_id":"../../token"}'), "invalid", "job id"),
        (framed(b'{"type":"Status"}'), "malformed", "job_id"),
        (with_spec(mesh_options={"triangles": 10**9}), "invalid", "triangle budget"),
        (with_spec(view_options={"model": "/etc/model.safetensors"}), "invalid", "sv3d_p"),
        (with_spec(view_options={"size": 4096}), "invalid", "view size"),
        (with_spec(name="x" * 201), "invalid", "name"),
        (with_spec(views_of=ID), "invalid", "exactly one"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(ask, frame, code, words):
    reply = ask(frame)
    assert reply.code == code and words in reply.text


def test_unknown_fields_are_ignored_and_extra_frames_refused(ask):
    assert isinstance(ask(framed(b'{"type":"Hello","checkpoint":"x"}')), m.ServerInfo)
    assert ask(m.Hello(), b"more").code == "malformed"


@settings(seeded, max_examples=20)
@given(size=st.integers(m.PIECE_BYTES + 1, codec.SOCKET_BYTES - 1000), in_header=st.booleans())
def test_oversized_messages_are_refused(ask, size, in_header):
    frame = (
        framed(b" " * max(size, codec.FRAME_BYTES)) if in_header else codec.encode(7, m.Put(ID, BLOB, 0, bytes(size)))
    )
    assert ask(frame).code == "too_large"


@settings(seeded, max_examples=40)
@given(steps=st.lists(st.sampled_from([0, 1, 2, 3, "submit", "status", "get", "finish", "fetched"]), max_size=10))
def test_requests_out_of_order_are_refused_until_their_time(ask, client_of_module, steps):
    job_id, piece, pieces = uuid.uuid4().hex, len(PICTURE) // 4 + 1, 0
    early = {
        "status": m.Status(job_id),
        "get": m.Get(job_id, BLOB, 0),
        "finish": m.Finish(job_id),
        "fetched": m.Fetched(job_id),
    }
    for step in (*steps, 0, 1, 2, 3):
        if step in early:
            assert ask(early[step]).code == "unknown_job"
        elif step == "submit":
            assert pieces == 4 or ask(m.Submit(job_id, SPEC)).code == "upload_missing"
        else:
            reply = ask(m.Put(job_id, BLOB, step * piece, PICTURE[step * piece :][:piece]))
            pieces += step == pieces
            assert reply.code == "out_of_order" if step > pieces else reply.received == len(PICTURE[: pieces * piece])
    assert ask(m.Submit(job_id, SPEC)).id == job_id
    assert props(client_of_module, outcome(client_of_module, job_id))


@pytest.fixture(scope="module")
def client_of_module(backend):
    with backend.client() as client:
        yield client


def test_pieces_are_checked_and_only_a_jobs_own_files_are_served(ask, client):
    job_id, job = uuid.uuid4().hex, run(client)
    assert ask(m.Put(job_id, BLOB, 0, PICTURE + b"x")).code == "invalid"
    assert ask(m.Put(job_id, BLOB, 0, PICTURE[::-1])).code == "damaged"
    assert ask(m.Submit(job_id, SPEC)).code == "upload_missing"
    assert ask(m.Get(job.id, blob_of(b"another"), 0)).code == "unknown_blob"
    assert {ask(m.Get(job.id, job.props[0], offset)).code for offset in (-1, job.props[0].size)} == {"invalid"}


def test_a_frame_past_the_sockets_limit_costs_only_that_connection(ask, client):
    monitor = ask.socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
    ask.socket.send(bytes(2 * codec.SOCKET_BYTES))
    dropped = monitor.poll(30_000)
    ask.socket.disable_monitor()
    assert dropped and props(client, run(client))
    assert isinstance(ask(m.Hello()), m.ServerInfo)
