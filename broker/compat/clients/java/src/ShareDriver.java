import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.time.Duration;
import java.util.HashSet;
import java.util.List;
import java.util.Properties;
import java.util.Scanner;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Drives Kafka's share consumer. The protocol is described in the harness's driver module. This
 * driver also renews the lock of a record with the key "renew" once, before it accepts it.
 */
public final class ShareDriver {
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final Set<Long> RENEWED = new HashSet<>();

  private ShareDriver() {}

  public static void main(String[] arguments) throws IOException {
    JsonNode job = JSON.readTree(arguments[0]);
    Properties config = new Properties();
    job.get("config").properties().forEach(it -> config.put(it.getKey(), it.getValue().asText()));
    boolean isExplicit = "explicit".equals(config.get("share.acknowledgement.mode"));
    var inputEnded = CompletableFuture.runAsync(() -> new Scanner(System.in).tokens().count());
    try (var consumer = new KafkaShareConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
      consumer.subscribe(List.of(job.get("topic").asText()));
      while (!inputEnded.isDone()) {
        work(consumer, isExplicit);
      }
    } catch (KafkaException error) {
      System.out.println(JSON.createObjectNode().put("error", error.toString()));
    }
  }

  private static void work(KafkaShareConsumer<String, String> consumer, boolean isExplicit) {
    var records = consumer.poll(Duration.ofMillis(100));
    if (records.isEmpty()) {
      return;
    }
    for (var record : records) {
      ObjectNode line = Driver.describe(record);
      line.withArray("headers").addArray().add("deliveries").add(record.deliveryCount().orElseThrow().toString());
      System.out.println(line);
      if (isExplicit) {
        consumer.acknowledge(record, verdict(record));
      }
    }
    ObjectNode line = JSON.createObjectNode();
    ArrayNode confirmed = line.putArray("confirmed");
    consumer.commitSync().forEach((partition, failure) -> {
      if (failure.isEmpty()) {
        records.records(partition.topicPartition()).forEach(it -> confirmed.addArray().add(it.partition()).add(it.offset()));
      }
    });
    System.out.println(line);
  }

  private static AcknowledgeType verdict(ConsumerRecord<String, String> record) {
    return switch (String.valueOf(record.key())) {
      case "reject" -> AcknowledgeType.REJECT;
      case "release" -> AcknowledgeType.RELEASE;
      case "renew" -> RENEWED.add(record.offset()) ? AcknowledgeType.RENEW : AcknowledgeType.ACCEPT;
      default -> AcknowledgeType.ACCEPT;
    };
  }
}
