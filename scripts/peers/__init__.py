"""Throw-away Kafka brokers and Kafka Connect workers, on loopback.

    with Brokers() as brokers, Connect(brokers.address, "debezium-postgres") as connect:
        connect.add("shop", {"connector.class": ...})

pom.xml pins the versions, and fetch.sh gets them through Maven on first use.
"""

from .brokers import Brokers
from .connect import JSON_CONVERTER, Connect, debezium_source
from .java import QUICK_START, class_path, free_port

__all__ = [
    "JSON_CONVERTER",
    "QUICK_START",
    "Brokers",
    "Connect",
    "class_path",
    "debezium_source",
    "free_port",
]
