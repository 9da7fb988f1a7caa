import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Drives Kafka's own client. The protocol is described in the harness's driver module. */
public final class Driver {
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final BufferedReader INPUT =
      new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));

  private Driver() {}

  public static void main(String[] arguments) throws IOException {
    JsonNode job = JSON.readTree(arguments[0]);
    Properties config = new Properties();
    job.get("config").properties().forEach(it -> config.put(it.getKey(), it.getValue().asText()));
    if (job.get("produce").asBoolean()) {
      produce(job.get("topic").asText(), config);
    } else {
      consume(job, config);
    }
  }

  private static void produce(String topic, Properties config) throws IOException {
    try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
      if (config.containsKey("transactional.id")) {
        producer.initTransactions();
      }
      for (String line = INPUT.readLine(); line != null; line = INPUT.readLine()) {
        JsonNode input = JSON.readTree(line);
        switch (input.path("do").asText()) {
          case "flush" -> producer.flush();
          case "begin" -> producer.beginTransaction();
          case "commit" -> producer.commitTransaction();
          case "abort" -> producer.abortTransaction();
          default -> send(producer, topic, input);
        }
      }
    }
  }

  private static void send(KafkaProducer<String, String> producer, String topic, JsonNode input) {
    var record =
        new ProducerRecord<>(
            topic,
            input.hasNonNull("partition") ? input.get("partition").asInt() : null,
            input.hasNonNull("timestamp") ? input.get("timestamp").asLong() : null,
            input.get("key").textValue(),
            input.get("value").textValue());
    for (JsonNode header : input.get("headers")) {
      record.headers().add(header.get(0).asText(), header.get(1).asText().getBytes(StandardCharsets.UTF_8));
    }
    ObjectNode receipt = JSON.createObjectNode().put("index", input.get("index").asLong());
    producer.send(
        record,
        (stored, error) -> {
          if (error == null) {
            receipt.put("partition", stored.partition()).put("offset", stored.offset());
          } else {
            receipt.put("error", error.toString());
          }
          System.out.println(receipt);
        });
  }

  private static void consume(JsonNode job, Properties config) {
    var inputEnded = CompletableFuture.runAsync(() -> INPUT.lines().forEach(line -> {}));
    try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
      position(consumer, job);
      while (!inputEnded.isDone()) {
        try {
          StringBuilder lines = new StringBuilder();
          consumer.poll(Duration.ofMillis(100)).forEach(it -> lines.append(describe(it)).append('\n'));
          System.out.print(lines);
        } catch (KafkaException error) {
          System.out.println(JSON.createObjectNode().put("error", error.toString()));
          return;
        }
      }
    }
  }

  private static void position(KafkaConsumer<String, String> consumer, JsonNode job) {
    String topic = job.get("topic").asText();
    List<TopicPartition> partitions = new ArrayList<>();
    job.get("partitions").forEach(index -> partitions.add(new TopicPartition(topic, index.asInt())));
    if (job.get("by_pattern").asBoolean()) {
      consumer.subscribe(new SubscriptionPattern(topic), new Announcer(consumer));
      return;
    }
    if (partitions.isEmpty()) {
      consumer.subscribe(List.of(topic), new Announcer(consumer));
      return;
    }
    consumer.assign(partitions);
    for (TopicPartition partition : partitions) {
      if (job.hasNonNull("offset")) {
        consumer.seek(partition, job.get("offset").asLong());
      } else if (job.hasNonNull("time")) {
        var found = consumer.offsetsForTimes(Map.of(partition, job.get("time").asLong()));
        consumer.seek(partition, found.get(partition).offset());
      }
    }
  }

  static ObjectNode describe(ConsumerRecord<String, String> record) {
    ObjectNode line = JSON.createObjectNode();
    line.put("partition", record.partition()).put("offset", record.offset());
    line.put("timestamp", record.timestamp()).put("key", record.key()).put("value", record.value());
    ArrayNode headers = line.putArray("headers");
    record.headers().forEach(it -> headers.addArray().add(it.key()).add(new String(it.value(), StandardCharsets.UTF_8)));
    return line;
  }

  private record Announcer(KafkaConsumer<?, ?> consumer) implements ConsumerRebalanceListener {
    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> added) {
      announce(List.of());
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> revoked) {
      announce(revoked);
    }

    private void announce(Collection<TopicPartition> revoked) {
      ObjectNode line = JSON.createObjectNode();
      ArrayNode owned = line.putArray("assigned");
      consumer.assignment().stream().filter(it -> !revoked.contains(it)).forEach(it -> owned.add(it.partition()));
      System.out.println(line);
    }
  }
}
