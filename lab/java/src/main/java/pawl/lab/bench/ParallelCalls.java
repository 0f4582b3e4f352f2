package pawl.lab.bench;

import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelConsumerOptions.ProcessingOrder;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.net.HttpURLConnection;
import java.net.URI;
import java.net.URL;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Confluent's Parallel Consumer, calling the supplier with order kept per key. */
final class ParallelCalls {
  static {
    // The JDK keeps only five idle connections by default, and would reconnect for most calls.
    System.setProperty("http.maxConnections", "10000");
  }

  private ParallelCalls() {}

  static AutoCloseable start(Job job, Meter meter) throws IOException {
    Map<String, Object> config = job.consumerConfig();
    config.put(ConsumerConfig.KEY_DESERIALIZER_CLASS_CONFIG, StringDeserializer.class);
    config.put(ConsumerConfig.MAX_POLL_RECORDS_CONFIG, 5000);
    ParallelStreamProcessor<String, byte[]> processor =
        ParallelStreamProcessor.createEosStreamProcessor(
            ParallelConsumerOptions.<String, byte[]>builder()
                .consumer(new KafkaConsumer<>(config))
                .ordering(ProcessingOrder.KEY)
                .maxConcurrency(job.workers())
                // By default the buffer grows in steps, over more time than a trial lasts.
                .messageBufferSize(job.workers() * 10)
                .build());
    URL supplier = URI.create(job.supplier()).toURL();
    processor.subscribe(List.of(job.topic()));
    processor.poll(
        context -> {
          meter.begin();
          post(supplier, context.value());
        });
    return processor;
  }

  private static void post(URL supplier, byte[] body) {
    try {
      HttpURLConnection call = (HttpURLConnection) supplier.openConnection();
      call.setDoOutput(true);
      try (OutputStream out = call.getOutputStream()) {
        out.write(body);
      }
      call.getInputStream().close();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
