import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.json.JsonConverter;

/** Prints a topic as a sink connector would get it. Arguments: broker, topic. */
public class ConnectReader {
  public static void main(String[] arguments) {
    var converter = new JsonConverter();
    converter.configure(Map.of(), false);
    var bytes = new ByteArrayDeserializer();
    try (var consumer = new KafkaConsumer<>(Map.of("bootstrap.servers", arguments[0], "isolation.level", "read_committed", "auto.offset.reset", "earliest"), bytes, bytes)) {
      var partition = new TopicPartition(arguments[1], 0);
      consumer.assign(List.of(partition));
      long end = consumer.endOffsets(List.of(partition)).get(partition);
      while (consumer.position(partition) < end) {
        for (var record : consumer.poll(Duration.ofMillis(100))) {
          var key = converter.toConnectData(record.topic(), record.key()).value();
          var value = (Struct) converter.toConnectData(record.topic(), record.value()).value();
          if (value == null) {
            System.out.println("tombstone " + key);
            continue;
          }
          value.validate();
          System.out.println(value.get("op") + " " + key + " " + value.get("after"));
        }
      }
    }
  }
}
