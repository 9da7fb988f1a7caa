import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.Arrays;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.io.EncoderFactory;
import org.apache.kafka.common.serialization.Serializer;

/**
 * Turns an order into an object of its format's usual library, and back.
 *
 * <p>It does less than Confluent's serializers, which also look up the schema for each record.
 *
 * @param prefixBytes the length of what comes before the body, which is the same for all orders
 */
record Codec<T>(int prefixBytes, Reader<T> reader, Writer<T> writer) {
  private static final int ID_BYTES = 5;

  interface Reader<T> {
    T read(byte[] body) throws IOException;
  }

  interface Writer<T> {
    void write(T order, ByteArrayOutputStream out) throws IOException;
  }

  static Codec<?> of(String format, Path schemaFile) throws IOException {
    return switch (format) {
      case "avro" -> avro(new Schema.Parser().parse(schemaFile.toFile()));
      // One more byte says that the message is its schema's first.
      case "protobuf" -> new Codec<OrderOuterClass.Order>(
          ID_BYTES + 1, OrderOuterClass.Order::parseFrom, (order, out) -> out.write(order.toByteArray()));
      case "json" -> json(new ObjectMapper());
      default -> throw new IllegalArgumentException("there is no format " + format);
    };
  }

  private static Codec<GenericRecord> avro(Schema schema) {
    var reader = new GenericDatumReader<GenericRecord>(schema);
    var writer = new GenericDatumWriter<GenericRecord>(schema);
    return new Codec<>(
        ID_BYTES,
        body -> reader.read(null, DecoderFactory.get().binaryDecoder(body, null)),
        (order, out) -> writer.write(order, EncoderFactory.get().directBinaryEncoder(out, null)));
  }

  private static Codec<?> json(ObjectMapper mapper) {
    return new Codec<>(ID_BYTES, mapper::readTree, (order, out) -> mapper.writeValue(out, order));
  }

  T decode(byte[] value) {
    try {
      return reader.read(Arrays.copyOfRange(value, prefixBytes, value.length));
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  /** It writes values with the prefix and the length of `sample`. */
  Serializer<T> serializer(byte[] sample) {
    return (topic, order) -> {
      var out = new ByteArrayOutputStream(sample.length);
      out.write(sample, 0, prefixBytes);
      try {
        writer.write(order, out);
      } catch (IOException error) {
        throw new UncheckedIOException(error);
      }
      if (out.size() != sample.length) {
        throw new IllegalStateException("an order has " + out.size() + " bytes, not " + sample.length);
      }
      return out.toByteArray();
    };
  }
}
