"""HTTP clients that misbehave neither delay the stream nor shut out a scrape."""

import socket
import time
from contextlib import suppress

import pytest

from command.service.instance import get
from support.tailing import ids, insert, read_files

# Less than the 10 s after which the listener gives up on a client.
PROMPT_SECONDS = 6
REQUEST = b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n"


@pytest.fixture
def instance(tail, serve, path):
    instance = serve(tail.command("--file", path))
    instance.wait_for_health(200, "streaming")
    return instance


@pytest.fixture
def client(instance, stack):
    return lambda: stack.enter_context(socket.create_connection(("127.0.0.1", instance.port), 10))


def assert_serves_and_streams(instance, db, number):
    start = time.monotonic()
    db.run(insert(number))
    instance.wait_until_confirmed(db)
    assert instance.metrics()['events_total{op="insert"}'] == number
    assert instance.health() == (200, "streaming")
    assert time.monotonic() - start < PROMPT_SECONDS


def test_silent_slow_and_deaf_clients(instance, client, db, path):
    for _ in range(300):
        client()
    assert_serves_and_streams(instance, db, 1)

    slow = [client() for _ in range(40)]
    for number, byte in enumerate(REQUEST[:3], start=2):
        for each in slow:
            with suppress(ConnectionError):
                each.send(bytes([byte]))
        assert_serves_and_streams(instance, db, number)

    for _ in range(40):
        with suppress(ConnectionError):
            client().sendall(REQUEST * 100)
    assert_serves_and_streams(instance, db, 5)
    assert ids(read_files(path)) == [1, 2, 3, 4, 5]

    # Nor do they hold up its end.
    instance.stop()


def test_a_request_may_come_in_pieces(client):
    slow = client()
    slow.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for start in range(0, len(REQUEST), 7):
        slow.sendall(REQUEST[start : start + 7])
        time.sleep(0.02)
    assert slow.makefile("rb").readline().split()[1] == b"200"


def test_what_is_no_scrape_does_no_harm(instance, client, db):
    for junk in (b"\x16\x03\x01\xff\r\n\r\n", b"\r\n\r\n", b"GET /" + b"x" * 1_000_000):
        sender = client()
        with suppress(OSError):  # The listener may hang up at any point.
            sender.sendall(junk)
            sender.shutdown(socket.SHUT_WR)
            assert b" 200 " not in sender.recv(100)
    assert get(instance.port, "/elsewhere")[0] == 404
    assert_serves_and_streams(instance, db, 1)


def test_an_address_in_use_is_named(instance, tail):
    address = f"127.0.0.1:{instance.port}"
    assert address in tail.fails(f"--listen={address}")
