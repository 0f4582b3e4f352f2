package pawl.lab.bench;

import java.io.IOException;
import java.io.UncheckedIOException;

/** The value of an input record. */
record Event(
    String orderId, String status, long version, long amountCents, String eventId, long sentUs) {

  static Event decode(byte[] value) {
    try {
      return Bench.JSON.readValue(value, Event.class);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
