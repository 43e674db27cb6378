"""A real Kafka broker on loopback, for tests and benchmarks."""

import base64
import contextlib
import importlib.util
import json
import shutil
import socket
import subprocess
import threading
import time
import uuid
from pathlib import Path

import pytest

from support import kafka_jars, needs

USER, PASSWORD = "monitor", "test-broker-password"
QUIET = {"log_level": 0, "enable.metrics.push": False}


def why_unavailable():
    """The reason that no broker can start here, or None."""
    if not importlib.util.find_spec("confluent_kafka"):
        return "confluent-kafka is not installed; install the `kafka` extra"
    if not shutil.which("java"):
        return "the Kafka broker needs Java 17 or later on PATH"
    if not kafka_jars.fetched():
        return "the Kafka broker's jars are absent; run `python tests/support/kafka_jars.py`"
    return None


class Broker:
    """One KRaft node. It keeps its ports and its data from `stop` to the next `start`.

    `address` takes plain connections. `secure_address` wants TLS, trusted through `certificate`,
    and SASL PLAIN as USER with PASSWORD. `mutual_address` wants TLS with that certificate and `key`.
    """

    def __init__(self, folder, heap="384m"):
        self.folder, self.heap = Path(folder), heap
        ports = set()
        while len(ports) < 4:
            ports.add(needs.free_port())
        self.address, self.secure_address, self.mutual_address, self._controller = (
            f"127.0.0.1:{port}" for port in ports
        )
        self.certificate, self.key = self.folder / "certificate.pem", self.folder / "key.pem"
        self.process = None
        self._format()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def start(self):
        if self.process:
            return self
        command = [
            *("java", f"-Xmx{self.heap}", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"),
            *("-Djava.net.preferIPv4Stack=true", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"),
            *("-cp", kafka_jars.JARS / "*", "kafka.Kafka", self.folder / "server.properties"),
        ]
        if shutil.which("setpriv") and threading.current_thread() is threading.main_thread():
            # So that a test run that crashes leaves no broker behind.
            command = ["setpriv", "--pdeathsig", "KILL", *command]
        with (self.folder / "broker.log").open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, stdin=subprocess.DEVNULL)
        try:
            self._wait_until_ready()
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self):
        """Kill the broker, as a crash would. What it acknowledged is in the page cache, and survives."""
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def restart(self):
        self.stop()
        return self.start()

    def admin(self):
        from confluent_kafka.admin import AdminClient

        return AdminClient({"bootstrap.servers": self.address, **QUIET})

    def producer(self, settings=None):
        from confluent_kafka import Producer

        base = {"bootstrap.servers": self.address, "linger.ms": 5, "retry.backoff.ms": 20, **QUIET}
        return Producer(base | (settings or {}))

    def create_topic(self, name=None, partitions=1, settings=None):
        """Make a topic, by default under a new name, and return the name once it can be read."""
        from confluent_kafka.admin import NewTopic

        name, admin = name or f"topic-{uuid.uuid4().hex[:12]}", self.admin()
        admin.create_topics([NewTopic(name, partitions, 1, config=settings or {})])[name].result(60)
        self._wait_for_leaders(name, partitions)
        return name

    def grow_topic(self, topic, partitions):
        from confluent_kafka.admin import NewPartitions

        admin = self.admin()
        admin.create_partitions([NewPartitions(topic, partitions)])[topic].result(60)
        self._wait_for_leaders(topic, partitions)

    def delete_topic(self, topic):
        admin = self.admin()
        admin.delete_topics([topic])[topic].result(60)
        _until(lambda: topic not in admin.list_topics(timeout=10).topics, f"{topic} was not deleted")

    def expire(self, topic, partition, before):
        """Drop the records below an offset, as retention does."""
        from confluent_kafka import TopicPartition

        admin = self.admin()
        for future in admin.delete_records([TopicPartition(topic, partition, before)]).values():
            future.result(60)

    def send(self, topic, values, partition=None):
        """Write dicts as JSON, bytes as they are and None as a tombstone, to each partition in turn."""
        producer, faults = self.producer({"delivery.report.only.error": True}), []
        count = len(producer.list_topics(topic, timeout=30).topics[topic].partitions)
        for index, value in enumerate(values):
            if index % 50_000 == 49_999:
                producer.flush(60)
            producer.produce(
                topic,
                json.dumps(value).encode() if isinstance(value, dict) else value,
                partition=index % count if partition is None else partition,
                on_delivery=lambda fault, _: faults.append(fault),
            )
        if producer.flush(60) or any(faults):
            raise RuntimeError(f"not every record reached {topic}: {faults[:1]}")

    def group_offsets(self, group, topic):
        """What a lag tool would see: the group's offset by partition."""
        from confluent_kafka import Consumer, TopicPartition

        settings = {"bootstrap.servers": self.address, "group.id": group, **QUIET}
        with contextlib.closing(Consumer(settings)) as consumer:
            partitions = consumer.list_topics(topic, timeout=60).topics[topic].partitions
            found = consumer.committed([TopicPartition(topic, index) for index in partitions], timeout=60)
        return {each.partition: each.offset for each in found if each.offset >= 0}

    def _wait_for_leaders(self, topic, partitions):
        from confluent_kafka import KafkaException, TopicPartition
        from confluent_kafka.admin import OffsetSpec

        def led():
            # A new client each time: an old one can cling to a leader of before a restart.
            admin = self.admin()
            wanted = {TopicPartition(topic, index): OffsetSpec.latest() for index in range(partitions)}
            with contextlib.suppress(KafkaException):
                answers = admin.list_offsets(wanted, request_timeout=2).values()
                return all(answer.result().offset >= 0 for answer in answers)

        _until(led, f"{topic} found no leader")

    def _wait_until_ready(self):
        def listening():
            if self.process.poll() is not None:
                raise RuntimeError(f"the broker stopped:\n{(self.folder / 'broker.log').read_text()[-3000:]}")
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", int(self.address.split(":")[1]))) == 0

        _until(listening, "the broker did not listen", seconds=180)
        for name, topic in self.admin().list_topics(timeout=120).topics.items():
            self._wait_for_leaders(name, len(topic.partitions))

    def _format(self):
        data = self.folder / "data"
        data.mkdir(parents=True)
        # All that a single node needs of `kafka-storage format`, without starting a second JVM.
        cluster = base64.urlsafe_b64encode(b"\0" + uuid.uuid4().bytes[1:]).decode().rstrip("=")
        (data / "meta.properties").write_text(f"version=1\nnode.id=1\ncluster.id={cluster}\n")
        _write_certificate(self.certificate, self.key)
        keystore = self.folder / "keystore.pem"
        keystore.write_bytes(self.key.read_bytes() + self.certificate.read_bytes())
        listeners = f"PLAIN://{self.address},SECURE://{self.secure_address},MUTUAL://{self.mutual_address}"
        protocols = "PLAIN:PLAINTEXT,CONTROLLER:PLAINTEXT,SECURE:SASL_SSL,MUTUAL:SSL"
        login = "org.apache.kafka.common.security.plain.PlainLoginModule"
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "log.dirs": data,
            "controller.quorum.voters": f"1@{self._controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{listeners},CONTROLLER://{self._controller}",
            "advertised.listeners": listeners,
            "inter.broker.listener.name": "PLAIN",
            "listener.security.protocol.map": protocols,
            "listener.name.secure.sasl.enabled.mechanisms": "PLAIN",
            "listener.name.secure.plain.sasl.jaas.config": f'{login} required user_{USER}="{PASSWORD}";',
            "listener.name.mutual.ssl.client.auth": "required",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.certificate,
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "log.retention.ms": -1,
            "log.cleaner.dedupe.buffer.size": 4 << 20,
            "log.cleaner.backoff.ms": 500,
            "log.index.size.max.bytes": 1 << 20,
            "num.network.threads": 1,
            "num.io.threads": 2,
            "background.threads": 2,
            # A killed node may register again only when its old session has run out.
            "broker.session.timeout.ms": 3000,
            "broker.heartbeat.interval.ms": 500,
        }
        lines = "".join(f"{key}={value}\n" for key, value in settings.items())
        (self.folder / "server.properties").write_text(lines)


def _until(done, failure, seconds=60):
    deadline = time.monotonic() + seconds
    while not done():
        if time.monotonic() > deadline:
            raise TimeoutError(failure)
        time.sleep(0.05)


def _write_certificate(certificate_path, key_path):
    """A self-signed certificate for 127.0.0.1."""
    from datetime import UTC, datetime, timedelta
    from ipaddress import ip_address

    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=test broker")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    certificate_path.write_bytes(certificate.public_bytes(pem))
    key_path.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """The shared broker. A test that stops it starts it again, in a `finally`."""
    if reason := why_unavailable():
        needs.missing(reason)
    with Broker(tmp_path_factory.mktemp("kafka")) as running:
        yield running
