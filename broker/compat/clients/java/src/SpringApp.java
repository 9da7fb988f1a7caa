import java.io.IOException;
import java.io.PrintStream;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.event.EventListener;
import org.springframework.kafka.annotation.BackOff;
import org.springframework.kafka.annotation.DltHandler;
import org.springframework.kafka.annotation.EnableKafka;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.annotation.RetryableTopic;
import org.springframework.kafka.config.ConcurrentKafkaListenerContainerFactory;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaAdmin;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.event.ConsumerStoppedEvent;
import org.springframework.kafka.event.ListenerContainerIdleEvent;
import org.springframework.kafka.listener.ContainerProperties.AckMode;
import org.springframework.kafka.support.Acknowledgment;
import org.springframework.kafka.support.KafkaHeaders;
import org.springframework.messaging.handler.annotation.Header;
import org.springframework.scheduling.concurrent.ThreadPoolTaskScheduler;

/**
 * A Spring Kafka application. System properties set it up: bootstrap, topic, group, reset and
 * listener (manual, automatic or retrying). Each line of input is the id of an order to send.
 */
@Configuration(proxyBeanMethods = false)
@EnableKafka
@SuppressWarnings("removal") // Its JSON serializers for Jackson 2, which Kafka's tools bring along.
public class SpringApp {
  private static final PrintStream OUTPUT = System.out;
  private static final String LISTENER = System.getProperty("listener");

  public record Order(int id) {}

  public static void main(String[] arguments) throws IOException {
    // Some of the libraries log to stdout.
    System.setOut(System.err);
    Class<?> listener =
        switch (LISTENER) {
          case "manual" -> Manual.class;
          case "automatic" -> Automatic.class;
          default -> Retrying.class;
        };
    try (var context = new AnnotationConfigApplicationContext(SpringApp.class, listener);
        var input = new java.util.Scanner(System.in)) {
      var template = context.getBean(SpringApp.class).orders;
      while (input.hasNextInt()) {
        template.send(System.getProperty("topic"), new Order(input.nextInt())).join();
      }
    }
  }

  private final KafkaTemplate<String, Object> orders =
      new KafkaTemplate<>(
          new DefaultKafkaProducerFactory<>(
              connection(),
              new StringSerializer(),
              new org.springframework.kafka.support.serializer.JsonSerializer<>()));
  private boolean wasIdle;

  private static Map<String, Object> connection() {
    return new HashMap<>(Map.of("bootstrap.servers", System.getProperty("bootstrap")));
  }

  @Bean
  KafkaTemplate<String, Object> kafkaTemplate() {
    return orders;
  }

  @Bean
  KafkaAdmin kafkaAdmin() {
    return new KafkaAdmin(connection());
  }

  @Bean
  ThreadPoolTaskScheduler taskScheduler() {
    return new ThreadPoolTaskScheduler();
  }

  @Bean
  ConcurrentKafkaListenerContainerFactory<String, Order> kafkaListenerContainerFactory() {
    Map<String, Object> config = connection();
    config.put("group.id", System.getProperty("group"));
    config.put("auto.offset.reset", System.getProperty("reset"));
    config.put("enable.auto.commit", LISTENER.equals("automatic"));
    config.put("auto.commit.interval.ms", 100);
    var factory = new ConcurrentKafkaListenerContainerFactory<String, Order>();
    factory.setConsumerFactory(
        new DefaultKafkaConsumerFactory<>(
            config,
            new StringDeserializer(),
            new org.springframework.kafka.support.serializer.JsonDeserializer<>(Order.class, false)));
    factory.setMissingTopicsFatal(true);
    factory.getContainerProperties().setPollTimeout(200);
    factory.getContainerProperties().setIdleEventInterval(100L);
    factory.getContainerProperties().setIdleBeforeDataMultiplier(1);
    if (LISTENER.equals("manual")) {
      factory.getContainerProperties().setAckMode(AckMode.MANUAL_IMMEDIATE);
    }
    return factory;
  }

  /** Says once that a listener has nothing left to read, or to commit automatically. */
  @EventListener
  synchronized void onIdle(ListenerContainerIdleEvent event) {
    var partitions = event.getTopicPartitions();
    if (!wasIdle && partitions != null && !partitions.isEmpty()) {
      var consumer = event.getConsumer();
      wasIdle = true;
      for (var end : consumer.endOffsets(partitions).entrySet()) {
        var committed = consumer.committed(Set.of(end.getKey())).get(end.getKey());
        wasIdle &= consumer.position(end.getKey()) == end.getValue();
        wasIdle &= !LISTENER.equals("automatic") || committed != null && committed.offset() == end.getValue();
      }
      if (wasIdle) {
        OUTPUT.println("idle");
      }
    }
  }

  @EventListener
  void onStop(ConsumerStoppedEvent event) {
    if (event.getReason() != ConsumerStoppedEvent.Reason.NORMAL) {
      OUTPUT.println("stopped " + event.getReason());
    }
  }

  /** Acknowledges only the orders below 3. */
  public static class Manual {
    @KafkaListener(topics = "${topic}")
    public void listen(Order order, Acknowledgment acknowledgment) {
      if (order.id() < 3) {
        acknowledgment.acknowledge();
      }
      OUTPUT.println(order.id());
    }
  }

  public static class Automatic {
    @KafkaListener(topics = "${topic}")
    public void listen(Order order) {
      OUTPUT.println(order.id());
    }
  }

  /** Always fails. */
  public static class Retrying {
    @RetryableTopic(attempts = "3", backOff = @BackOff(delay = 100, multiplier = 2))
    @KafkaListener(topics = "${topic}")
    public void listen(Order order, @Header(KafkaHeaders.RECEIVED_TOPIC) String topic) {
      OUTPUT.println(order.id() + " " + topic);
      throw new IllegalStateException("the order is refused");
    }

    @DltHandler
    public void giveUp(Order order, @Header(KafkaHeaders.RECEIVED_TOPIC) String topic) {
      OUTPUT.println(order.id() + " " + topic);
    }
  }
}
