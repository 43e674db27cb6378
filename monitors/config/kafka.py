"""A Kafka topic as a source."""

from detmon.monitors.config.base import Section, Text


class Kafka(Section):
    brokers: str
    topic: Text
