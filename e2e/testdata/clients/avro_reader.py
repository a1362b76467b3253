"""Prints a topic through Confluent's Avro deserializer. Arguments: broker, registry, topic."""

import sys

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

broker, registry, topic = sys.argv[1:]
decode = AvroDeserializer(SchemaRegistryClient({"url": registry}))
consumer = Consumer({"bootstrap.servers": broker, "group.id": topic, "isolation.level": "read_committed", "enable.partition.eof": True})
consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
while not (record := consumer.poll()).error():
    key = decode(record.key(), SerializationContext(topic, MessageField.KEY))
    value = decode(record.value(), SerializationContext(topic, MessageField.VALUE))
    print(*(("tombstone", key) if value is None else (value["op"], key, value["after"])))
if record.error().code() != KafkaError._PARTITION_EOF:
    raise KafkaException(record.error())
consumer.close()
