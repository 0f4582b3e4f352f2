package pawl.lab.bench;

import java.util.List;
import javax.sql.DataSource;
import org.springframework.dao.DuplicateKeyException;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.support.JdbcTransactionManager;
import org.springframework.transaction.support.TransactionTemplate;

/** The database work of each workload. */
final class Orders {
  private static final String CLAIM = "INSERT INTO inbox (event_id) VALUES (?)";
  private static final String LOCK = "SELECT version FROM orders WHERE order_id = ? FOR UPDATE";
  private static final String UPDATE =
      "UPDATE orders SET status = ?, version = ?, total_cents = total_cents + ?,"
          + " events = events + 1 WHERE order_id = ?";

  private final JdbcTemplate jdbc;
  private final TransactionTemplate transaction;
  private final boolean claims;
  private final boolean decides;

  Orders(DataSource pool, String workload) {
    jdbc = new JdbcTemplate(pool);
    transaction = new TransactionTemplate(new JdbcTransactionManager(pool));
    claims = workload.equals("full");
    decides = workload.equals("decide");
  }

  /** Applies one event in a transaction of its own, and says whether it took effect. */
  boolean apply(Event event) {
    try {
      return transaction.execute(
          status -> {
            if (claims) {
              jdbc.update(CLAIM, event.eventId());
            }
            if (decides && jdbc.queryForObject(LOCK, Long.class, event.orderId()) >= event.version()) {
              return false;
            }
            jdbc.update(UPDATE, arguments(event));
            return true;
          });
    } catch (DuplicateKeyException e) {
      return false;
    }
  }

  /**
   * Applies events in one transaction. A rewritten batch does not say which of its rows were new, so
   * this assumes that all are, and throws DuplicateKeyException if not.
   */
  void applyAll(List<Event> events) {
    transaction.executeWithoutResult(
        status -> {
          if (claims) {
            jdbc.batchUpdate(CLAIM, events.stream().map(e -> new Object[] {e.eventId()}).toList());
          }
          jdbc.batchUpdate(UPDATE, events.stream().map(Orders::arguments).toList());
        });
  }

  private static Object[] arguments(Event event) {
    return new Object[] {event.status(), event.version(), event.amountCents(), event.orderId()};
  }
}
