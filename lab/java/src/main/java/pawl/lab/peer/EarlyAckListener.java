package pawl.lab.peer;

import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.support.Acknowledgment;
import org.springframework.transaction.annotation.Transactional;

/** The listener of the lost update. Do not copy it. */
class EarlyAckListener {
  static final String PAY = "UPDATE orders SET payments = payments + 1 WHERE order_id = ?";

  private final JdbcTemplate jdbc;

  EarlyAckListener(JdbcTemplate jdbc) {
    this.jdbc = jdbc;
  }

  @KafkaListener(topics = "${topic}")
  @Transactional
  public void onPaid(String order, Acknowledgment ack) {
    jdbc.update(PAY, order);
    // The fault: Kafka has the offset now, and the database commits after the method returns.
    ack.acknowledge();
  }
}
