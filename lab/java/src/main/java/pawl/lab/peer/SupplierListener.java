package pawl.lab.peer;

import java.io.IOException;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.transaction.support.TransactionTemplate;

/** The listener of the redelivery loop. Do not copy it. */
record SupplierListener(Settings settings, JdbcTemplate jdbc, TransactionTemplate transaction) {
  @KafkaListener(topics = "${topic}")
  public void onPaid(String order) throws IOException {
    // The fault: this thread is also the one that must poll within max.poll.interval.ms.
    settings.post(order);
    transaction.executeWithoutResult(status -> jdbc.update(EarlyAckListener.PAY, order));
  }
}
