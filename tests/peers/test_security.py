"""TLS, SASL and access rights, on a broker that has them."""

import socket
import subprocess
import threading
from contextlib import suppress

import pytest
from confluent_kafka import admin

from scripts.peers import Brokers
from support import wait_until
from support.tailing import ids, insert, unconfirmed_ids

PASSWORD = "né = a # secret"
SCRAM = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
SASL_HANDSHAKE, SASL_AUTHENTICATE = 17, 36


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """Two certificates for 127.0.0.1, each signed by itself. The broker has the one named `own`."""
    folder = tmp_path_factory.mktemp("keys")
    for name in ("own", "other"):
        request = (
            "req -x509 -newkey rsa:2048 -nodes -subj /CN=feed -addext subjectAltName=IP:127.0.0.1"
        )
        files = ["-keyout", folder / f"{name}.key", "-out", folder / f"{name}.crt"]
        subprocess.run(["openssl", *request.split(), *files], check=True, capture_output=True)
    (folder / "own.pem").write_text(
        (folder / "own.key").read_text() + (folder / "own.crt").read_text()
    )
    return folder


@pytest.fixture(scope="module")
def brokers(keys):
    settings = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": keys / "own.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": keys / "own.crt",
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "SCRAM-SHA-512",
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": SCRAM,
        "listener.name.sasl_plaintext.scram-sha-512.sasl.jaas.config": SCRAM,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:CN=feed;User:admin",
    }
    with Brokers(settings=settings, listeners=["SSL", "SASL_SSL", "SASL_PLAINTEXT"]) as brokers:
        strength = admin.ScramCredentialInfo(admin.ScramMechanism.SCRAM_SHA_512, 4096)
        for user in ("admin", "feed"):
            change = admin.UserScramCredentialUpsertion(user, strength, PASSWORD.encode())
            brokers.admin.alter_user_scram_credentials([change])[user].result()
        yield brokers


def scram(user="admin", password=PASSWORD, mechanism="SCRAM-SHA-512"):
    return [f"sasl.mechanism={mechanism}", f"sasl.username={user}", f"sasl.password={password}"]


@pytest.fixture
def flags_for(brokers, kafka, tmp_path):
    def flags(protocol, settings, address=None):
        (tmp_path / "settings").write_text("\n".join([f"security.protocol={protocol}", *settings]))
        address = address or brokers.address_of(protocol)
        return f"--kafka={address}", *kafka.flags[1:], "--kafka-config", tmp_path / "settings"

    return flags


def delivered(kafka):
    return ids(each.value for each in kafka.read("public.t"))


def certificate(keys, name):
    return [f"ssl.certificate.location={keys}/{name}.crt", f"ssl.key.location={keys}/{name}.key"]


@pytest.mark.parametrize("protocol", ["SSL", "SASL_SSL"])
def test_every_client_of_the_sink_connects(db, tail, kafka, flags_for, keys, protocol):
    db.run(insert(1))
    settings = [
        f"ssl.ca.location={keys}/own.crt",
        *(certificate(keys, "own") if protocol == "SSL" else scram()),
    ]
    tail.run(*flags_for(protocol, settings), "--exactly-once", "--create-topics=1")
    assert delivered(kafka) == [1]


def test_what_the_broker_rejects_stops_it_with_the_cause(db, tail, flags_for, keys):
    db.run(insert(1))
    trusting = [f"ssl.ca.location={keys}/own.crt"]
    for protocol, settings, cause in [
        ("SASL_SSL", trusting + scram(password="wrong"), "Authentication failed"),
        ("SASL_SSL", trusting + scram(mechanism="SCRAM-SHA-256"), "Unsupported SASL mechanism"),
        ("SASL_SSL", [f"ssl.ca.location={keys}/other.crt", *scram()], "certificate verify failed"),
        ("SSL", trusting + certificate(keys, "other"), "certificate"),
        ("SSL", trusting, "certificate"),
    ]:
        error = tail.fails(*flags_for(protocol, settings))
        assert cause in error and "--kafka-config" in error and PASSWORD not in error
    assert unconfirmed_ids(db) == [1]


@pytest.mark.parametrize("request_type", [SASL_HANDSHAKE, SASL_AUTHENTICATE])
def test_a_disconnect_during_the_handshake_passes(
    db, tail, kafka, brokers, flags_for, stack, request_type
):
    listener, cuts = stack.enter_context(socket.create_server(("127.0.0.1", 0))), []
    host, port = brokers.address_of("SASL_PLAINTEXT").split(":")

    def forward(one, other, watches):
        with suppress(OSError):
            while data := one.recv(65536):
                if watches and data[4:6] == request_type.to_bytes(2) and len(cuts) < 8:
                    cuts.append(one)
                    break
                other.sendall(data)
        for each in (one, other):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def serve():
        with suppress(OSError):
            while client := listener.accept()[0]:
                broker = socket.create_connection((host, port))
                for ends in [(client, broker, True), (broker, client, False)]:
                    threading.Thread(target=forward, args=ends, daemon=True).start()

    threading.Thread(target=serve, daemon=True).start()
    db.run(insert(1))
    tail.run(*flags_for("SASL_PLAINTEXT", scram(), f"127.0.0.1:{listener.getsockname()[1]}"))
    assert delivered(kafka) == [1] and len(cuts) == 8


def allow(kafka, kind, name, *operations):
    pattern, who = admin.ResourcePatternType.PREFIXED, ("User:feed", "*")
    rules = [admin.AclBinding(kind, name, pattern, *who, each, "ALLOW") for each in operations]
    for created in kafka.admin.create_acls(rules).values():
        created.result()
    known = admin.AclBindingFilter(kind, name, pattern, *who, operations[-1], "ALLOW")
    wait_until(lambda: kafka.admin.describe_acls(known).result(), "the broker has the rule")


def test_each_missing_right_is_named_and_those_named_suffice(db, tail, kafka, flags_for, path):
    flags = flags_for("SASL_PLAINTEXT", scram("feed"))
    db.run(
        "CREATE TABLE u (id int)",
        insert(1),
        "INSERT INTO u SELECT generate_series(1, 2000)",
        insert(2),
    )
    for topic in ("public.t", "public.u"):
        kafka.create_topic(topic, 1)
    allow(kafka, "TOPIC", kafka.name("public.t"), "WRITE")
    assert "Allow this client to write to the topic" in tail.fails(*flags)
    assert delivered(kafka) == [1]
    allow(kafka, "TOPIC", kafka.name("public.u"), "DESCRIBE")
    tail.run(*flags, "--dead-letter", path)
    assert delivered(kafka) == [1, 2] and len(path.read_text().splitlines()) == 2000

    db.run(insert(3))
    flags = (*flags, "--exactly-once", "--state-topic", kafka.name("state"))
    assert "transactional ids that start with walfeed." in tail.fails(*flags)
    allow(kafka, "TRANSACTIONAL_ID", "walfeed.", "WRITE")
    for operation in ("CREATE", "READ", "DESCRIBE_CONFIGS", "WRITE"):
        assert "needs the rights Read, Write and DescribeConfigs" in tail.fails(*flags), operation
        allow(kafka, "TOPIC", kafka.name("state"), operation)
    db.run(f"{insert(4, 500)}; INSERT INTO u VALUES (1), (2); {insert(501, 1000)}")
    assert 'insert event of table "public.u" (commit_lsn' in tail.fails(*flags)
    assert delivered(kafka) == [1, 2, 3]
    tail.run(*flags, "--dead-letter", path)
    assert delivered(kafka) == list(range(1, 1001))
    assert len(path.read_text().splitlines()) == 2002
