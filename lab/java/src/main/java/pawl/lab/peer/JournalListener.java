package pawl.lab.peer;

import java.io.IOException;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.transaction.annotation.Transactional;

/** A sound at-least-once listener, which notes each record that it applies. */
class JournalListener {
  private final Settings settings;
  private final JdbcTemplate jdbc;

  JournalListener(Settings settings, JdbcTemplate jdbc) {
    this.settings = settings;
    this.jdbc = jdbc;
  }

  @KafkaListener(topics = "${topic}")
  @Transactional
  public void onRecord(ConsumerRecord<String, String> record) throws IOException {
    settings.post(record.value());
    jdbc.update(
        "INSERT INTO journal (consumer, part, pos) VALUES ('spring', ?, ?)",
        record.partition(),
        record.offset());
  }
}
