package pawl.lab.peer;

import java.io.IOException;
import java.util.Map;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.annotation.RetryableTopic;
import org.springframework.kafka.support.KafkaHeaders;
import org.springframework.messaging.handler.annotation.Header;
import org.springframework.messaging.handler.annotation.Payload;
import org.springframework.retry.annotation.Backoff;

/** Listeners that write and read dead letters. */
final class DeadLetters {
  private DeadLetters() {}

  /** Fails until the container's DeadLetterPublishingRecoverer takes the record. */
  record Failing(Settings settings) {
    @KafkaListener(topics = "${topic}")
    public void onRecord(String value) throws IOException {
      settings.post(value);
      throw new IllegalStateException("refused in " + settings.topic());
    }
  }

  /** Fails on its topic and on the retry topic. */
  record Retryable(Settings settings) {
    @KafkaListener(topics = "${topic}")
    @RetryableTopic(
        attempts = "3",
        backoff = @Backoff(delay = 10),
        kafkaTemplate = "kafkaTemplate",
        autoCreateTopics = "false",
        autoStartDltHandler = "false")
    public void onRecord(String value) {
      throw new IllegalStateException("refused in " + settings.topic());
    }
  }

  /** Posts what Spring's own header conversion makes of a dead letter. Each header is required. */
  record Reader(Settings settings) {
    @KafkaListener(topics = "${topic}")
    public void onDeadLetter(
        @Payload String value,
        @Header(KafkaHeaders.DLT_ORIGINAL_CONSUMER_GROUP) String group,
        @Header(KafkaHeaders.DLT_ORIGINAL_TOPIC) String topic,
        @Header(KafkaHeaders.DLT_ORIGINAL_PARTITION) int partition,
        @Header(KafkaHeaders.DLT_ORIGINAL_OFFSET) long offset,
        @Header(KafkaHeaders.DLT_ORIGINAL_TIMESTAMP) long timestamp,
        @Header(KafkaHeaders.DLT_ORIGINAL_TIMESTAMP_TYPE) String timestampType,
        @Header(KafkaHeaders.DLT_EXCEPTION_FQCN) String errorType,
        @Header(KafkaHeaders.DLT_EXCEPTION_CAUSE_FQCN) String causeType,
        @Header(KafkaHeaders.DLT_EXCEPTION_MESSAGE) String error,
        @Header(KafkaHeaders.DLT_EXCEPTION_STACKTRACE) String stack)
        throws IOException {
      settings.post(
          Peer.JSON.writeValueAsString(
              Map.of(
                  "Value", value,
                  "Group", group,
                  "Topic", topic,
                  "Partition", partition,
                  "Offset", offset,
                  "Timestamp", timestamp,
                  "TimestampType", timestampType,
                  "ErrorType", errorType,
                  "CauseType", causeType,
                  "Error", error)));
    }
  }
}
