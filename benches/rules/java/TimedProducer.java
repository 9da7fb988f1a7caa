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
import org.apache.kafka.common.serialization.Serializer;

/**
 * Kafka's producer with its default settings, in a JVM that stays warm between rounds.
 *
 * <p>Each line of input is a round, with tabs between: BOOTSTRAP TOPIC MILLISECONDS FILE, and for a
 * producer that serializes also FORMAT SCHEMA_FILE. The file has a value on each line, in
 * hexadecimal. The answer is the number of records sent, and the seconds that they took.
 */
public final class TimedProducer {
  /** Each slice of this many records is sent whole, so the share of bad ones is exact. */
  private static final int SLICE = 100;

  private record Round(String bootstrap, String topic, long millis) {}

  private TimedProducer() {}

  public static void main(String[] arguments) throws IOException {
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      String[] words = line.split("\t");
      var round = new Round(words[0], words[1], Long.parseLong(words[2]));
      List<byte[]> values = Files.readAllLines(Path.of(words[3])).stream().map(HexFormat.of()::parseHex).toList();
      if (words.length == 4) {
        run(round, new ByteArraySerializer(), values);
      } else {
        runWith(Codec.of(words[4], Path.of(words[5])), round, values);
      }
    }
  }

  private static <T> void runWith(Codec<T> codec, Round round, List<byte[]> values) {
    run(round, codec.serializer(values.get(0)), values.stream().map(codec::decode).toList());
  }

  private static <T> void run(Round round, Serializer<T> serializer, List<T> values) {
    Map<String, Object> config = Map.of("bootstrap.servers", round.bootstrap());
    try (var producer = new KafkaProducer<>(config, new ByteArraySerializer(), serializer)) {
      time(producer, round.topic(), round.millis(), values);
    }
  }

  private static <T> void time(KafkaProducer<byte[], T> producer, String topic, long millis, List<T> values) {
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

  private static <T> void send(
      KafkaProducer<byte[], T> producer, String topic, List<T> values, int first, Callback check) {
    for (int index = first; index < first + SLICE; index++) {
      producer.send(new ProducerRecord<>(topic, values.get(index % values.size())), check);
    }
  }
}
