import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Kafka's producer with its default settings, in a JVM that stays warm between rounds.
 *
 * <p>Each line of input is a round: BOOTSTRAP TOPIC MILLISECONDS FILE. The file has a value on each
 * line, in hexadecimal. The answer is the number of records sent, and the seconds that they took.
 */
public final class TimedProducer {
  /** Each slice of this many records is sent whole, so the share of bad ones is exact. */
  private static final int SLICE = 100;

  private TimedProducer() {}

  public static void main(String[] arguments) throws IOException {
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      String[] words = line.split(" ", 4);
      List<byte[]> values = Files.readAllLines(Path.of(words[3])).stream().map(HexFormat.of()::parseHex).toList();
      Map<String, Object> config = Map.of("bootstrap.servers", words[0]);
      try (var producer = new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer())) {
        round(producer, words[1], Long.parseLong(words[2]), values);
      }
    }
  }

  private static void round(KafkaProducer<byte[], byte[]> producer, String topic, long millis, List<byte[]> values) {
    var failure = new AtomicReference<Exception>();
    Callback check = (stored, error) -> {
      if (error != null) {
        failure.set(error);
      }
    };
    // The first slice waits for the connection and the producer's id, so it is not timed.
    send(producer, topic, values, 0, check);
    producer.flush();
    long started = System.nanoTime();
    int sent = 0;
    for (; System.nanoTime() - started < millis * 1_000_000; sent += SLICE) {
      send(producer, topic, values, sent, check);
    }
    producer.flush();
    if (failure.get() != null) {
      throw new IllegalStateException("a send failed", failure.get());
    }
    System.out.println(sent + " " + (System.nanoTime() - started) / 1e9);
  }

  private static void send(
      KafkaProducer<byte[], byte[]> producer, String topic, List<byte[]> values, int first, Callback check) {
    for (int index = first; index < first + SLICE; index++) {
      producer.send(new ProducerRecord<>(topic, values.get(index % values.size())), check);
    }
  }
}
