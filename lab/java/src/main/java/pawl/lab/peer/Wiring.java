package pawl.lab.peer;

import com.zaxxer.hikari.HikariDataSource;
import java.sql.SQLException;
import java.util.HashMap;
import java.util.Map;
import javax.sql.DataSource;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.springframework.context.annotation.Bean;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.support.JdbcTransactionManager;
import org.springframework.kafka.annotation.EnableKafka;
import org.springframework.kafka.annotation.EnableKafkaRetryTopic;
import org.springframework.kafka.config.ConcurrentKafkaListenerContainerFactory;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.ContainerProperties.AckMode;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.scheduling.concurrent.ThreadPoolTaskScheduler;
import org.springframework.transaction.annotation.EnableTransactionManagement;
import org.springframework.transaction.support.TransactionTemplate;
import org.springframework.util.backoff.FixedBackOff;
import pawl.lab.Databases;

/** The beans that Spring Boot would make. Its auto-configuration would add seconds to each start. */
@EnableKafka
class Wiring {
  @Bean
  DefaultKafkaProducerFactory<String, String> producerFactory(Settings settings) {
    return new DefaultKafkaProducerFactory<>(
        Map.of("bootstrap.servers", settings.brokers()),
        new StringSerializer(),
        new StringSerializer());
  }

  @Bean
  KafkaTemplate<String, String> kafkaTemplate(DefaultKafkaProducerFactory<String, String> factory) {
    return new KafkaTemplate<>(factory);
  }

  @Bean
  ConcurrentKafkaListenerContainerFactory<String, String> kafkaListenerContainerFactory(
      Settings settings, KafkaTemplate<String, String> kafka) {
    Map<String, Object> config = new HashMap<>();
    config.put("bootstrap.servers", settings.brokers());
    config.put("group.id", settings.group());
    config.put("auto.offset.reset", "earliest");
    // A member learns of a rebalance by heartbeat.
    config.put("heartbeat.interval.ms", 250);
    if (settings.consumer() != null) {
      config.putAll(settings.consumer());
    }

    var factory = new ConcurrentKafkaListenerContainerFactory<String, String>();
    factory.setConsumerFactory(
        new DefaultKafkaConsumerFactory<>(
            config, new StringDeserializer(), new StringDeserializer()));
    factory.setConcurrency(Math.max(1, settings.concurrency()));
    switch (settings.listener()) {
      // With MANUAL, the offset commit would be queued until the listener has returned.
      case "early-ack" -> factory.getContainerProperties().setAckMode(AckMode.MANUAL_IMMEDIATE);
      case "failing" ->
          factory.setCommonErrorHandler(
              new DefaultErrorHandler(
                  new DeadLetterPublishingRecoverer(kafka), new FixedBackOff(10, 3)));
      default -> {}
    }
    return factory;
  }

  @EnableTransactionManagement(proxyTargetClass = true)
  static class Database {
    @Bean
    HikariDataSource dataSource(Settings settings) throws SQLException {
      return Databases.open(settings.database(), Math.max(1, settings.concurrency()));
    }

    @Bean
    JdbcTemplate jdbcTemplate(DataSource pool) {
      return new JdbcTemplate(pool);
    }

    @Bean
    JdbcTransactionManager transactionManager(DataSource pool) {
      return new JdbcTransactionManager(pool);
    }

    @Bean
    TransactionTemplate transactionTemplate(JdbcTransactionManager manager) {
      return new TransactionTemplate(manager);
    }
  }

  @EnableKafkaRetryTopic
  static class RetryTopics {
    @Bean
    ThreadPoolTaskScheduler taskScheduler() {
      return new ThreadPoolTaskScheduler();
    }
  }
}
