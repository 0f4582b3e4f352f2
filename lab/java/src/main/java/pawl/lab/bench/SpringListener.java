package pawl.lab.bench;

import com.zaxxer.hikari.HikariDataSource;
import java.io.UncheckedIOException;
import java.sql.SQLException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.producer.ProducerConfig;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.springframework.dao.DataIntegrityViolationException;
import org.springframework.dao.DuplicateKeyException;
import org.springframework.kafka.KafkaException;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.BatchMessageListener;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.kafka.listener.MessageListener;
import org.springframework.util.backoff.FixedBackOff;
import pawl.lab.Databases;

/**
 * Spring Kafka, with a transaction per record or per poll.
 *
 * <p>Every choice favours its speed. Offsets are committed once a poll and asynchronously, after
 * the transactions. Downstream records are sent without an outbox and without waiting, so a crash
 * can lose them. The container is wired in code, which spares it the reflection of annotated
 * listeners.
 */
final class SpringListener implements AutoCloseable {
  private final Job job;
  private final Meter meter;
  private final int consumers;
  private final HikariDataSource pool;
  private final Orders orders;
  private final DefaultKafkaProducerFactory<byte[], byte[]> producers;
  private final KafkaTemplate<byte[], byte[]> kafka;
  private ConcurrentMessageListenerContainer<byte[], byte[]> container;

  static SpringListener perRecord(Job job, Meter meter) throws Exception {
    SpringListener peer = new SpringListener(job, meter);
    peer.listen((MessageListener<byte[], byte[]>) peer::onRecord);
    return peer;
  }

  static SpringListener batch(Job job, Meter meter) throws Exception {
    SpringListener peer = new SpringListener(job, meter);
    peer.listen((BatchMessageListener<byte[], byte[]>) peer::onBatch);
    return peer;
  }

  private SpringListener(Job job, Meter meter) throws SQLException {
    this.job = job;
    this.meter = meter;
    consumers = Math.min(job.workers(), job.partitions());
    pool = Databases.open(job.database(), consumers);
    orders = new Orders(pool, job.workload());
    producers =
        new DefaultKafkaProducerFactory<>(
            Map.of(
                ProducerConfig.BOOTSTRAP_SERVERS_CONFIG, job.broker(),
                ProducerConfig.LINGER_MS_CONFIG, 20,
                ProducerConfig.BATCH_SIZE_CONFIG, 128 << 10,
                ProducerConfig.COMPRESSION_TYPE_CONFIG, "lz4"),
            new ByteArraySerializer(),
            new ByteArraySerializer());
    kafka = new KafkaTemplate<>(producers);
    if (!job.output().isEmpty()) {
      // Connect before the clock starts.
      kafka.partitionsFor(job.output());
    }
  }

  private void onRecord(ConsumerRecord<byte[], byte[]> record) {
    meter.begin();
    Event event = Event.decode(record.value());
    if (orders.apply(event)) {
      meter.committed(event);
      publish(record);
    }
  }

  private void onBatch(List<ConsumerRecord<byte[], byte[]>> records) {
    meter.begin();
    try {
      orders.applyAll(records.stream().map(r -> Event.decode(r.value())).toList());
      records.forEach(this::publish);
    } catch (DuplicateKeyException e) {
      records.forEach(this::onRecord);
    }
  }

  private void publish(ConsumerRecord<byte[], byte[]> record) {
    if (!job.output().isEmpty()) {
      kafka.send(job.output(), record.key(), record.value());
    }
  }

  private void listen(Object listener) throws InterruptedException {
    Map<String, Object> config = job.consumerConfig();
    config.put(ConsumerConfig.MAX_POLL_RECORDS_CONFIG, 1000);
    // Members learn of a rebalance by heartbeat, and closing waits for the fetch in flight. These
    // two only shorten the time between trials.
    config.put(ConsumerConfig.HEARTBEAT_INTERVAL_MS_CONFIG, 500);
    config.put(ConsumerConfig.FETCH_MAX_WAIT_MS_CONFIG, 250);

    ContainerProperties properties = new ContainerProperties(job.topic());
    properties.setMessageListener(listener);
    properties.setSyncCommits(false);
    properties.setPollTimeoutWhilePaused(Duration.ofMillis(20));
    container =
        new ConcurrentMessageListenerContainer<>(
            new DefaultKafkaConsumerFactory<>(config), properties);
    container.setConcurrency(consumers);
    container.setCommonErrorHandler(errorHandler());

    // Otherwise the first member would start the clock while the rest were still joining.
    container.pause();
    container.start();
    while (!balanced()) {
      Thread.sleep(10);
    }
    container.resume();
  }

  private DefaultErrorHandler errorHandler() {
    var deadLetters =
        new DeadLetterPublishingRecoverer(
            kafka, (record, e) -> new TopicPartition(job.deadLetters(), record.partition()));
    deadLetters.setFailIfSendResultIsError(false);
    var handler = new DefaultErrorHandler(deadLetters, new FixedBackOff(1000, 3));
    handler.addNotRetryableExceptions(
        UncheckedIOException.class, DataIntegrityViolationException.class);
    handler.setSeekAfterError(false);
    handler.setLogLevel(KafkaException.Level.DEBUG);
    return handler;
  }

  private boolean balanced() {
    int assigned = 0;
    for (var member : container.getContainers()) {
      var partitions = member.getAssignedPartitions();
      if (partitions == null || partitions.isEmpty()) {
        return false;
      }
      assigned += partitions.size();
    }
    return assigned == job.partitions();
  }

  @Override
  public void close() {
    container.stop();
    producers.destroy();
    pool.close();
  }
}
