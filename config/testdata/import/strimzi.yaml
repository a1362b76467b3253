apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaConnect
metadata:
  name: connect
spec:
  bootstrapServers: main-kafka-bootstrap:9092
  config:
    value.converter.schemas.enable: false
---
apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaConnector
metadata:
  name: stock
spec:
  class: io.debezium.connector.postgresql.PostgresConnector
  tasksMax: 1
  config:
    plugin.name: pgoutput
    topic.prefix: stock
    database.hostname: db
    database.port: 5432
    database.user: cdc
    database.password: ${env:CDC_PASSWORD}
    database.dbname: stock
    publish.via.partition.root: true
    skipped.operations: none
    key.converter: io.confluent.connect.avro.AvroConverter
    key.converter.schema.registry.url: http://registry:8081
    key.converter.basic.auth.credentials.source: USER_INFO
    key.converter.basic.auth.user.info: stock:hunter2
