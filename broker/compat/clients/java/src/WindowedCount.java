import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.TimeWindows;

/**
 * Counts the values of "words" per minute, exactly once, into "counts". Its arguments are the
 * bootstrap address and a folder for its state. It runs until it is killed.
 */
public final class WindowedCount {
  private WindowedCount() {}

  public static void main(String[] arguments) {
    Properties config = new Properties();
    config.put("bootstrap.servers", arguments[0]);
    config.put("state.dir", arguments[1]);
    config.put("application.id", "windowed-count");
    config.put("processing.guarantee", "exactly_once_v2");
    config.put("default.key.serde", Serdes.StringSerde.class);
    config.put("default.value.serde", Serdes.StringSerde.class);
    // A restart then takes the place of the killed instance at once.
    config.put("main.consumer.group.instance.id", "only");

    StreamsBuilder builder = new StreamsBuilder();
    builder
        .<String, String>stream("words")
        .groupBy((key, word) -> word)
        .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), Duration.ofHours(1)))
        .count()
        .toStream()
        .map((window, count) -> KeyValue.pair(window.key() + "@" + window.window().start(), count.toString()))
        .to("counts");
    new KafkaStreams(builder.build(), config).start();
  }
}
