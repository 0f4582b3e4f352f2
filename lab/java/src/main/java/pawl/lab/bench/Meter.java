package pawl.lab.bench;

import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicBoolean;

/** Tells the harness what only the contestant can see. */
final class Meter {
  private final AtomicBoolean begun = new AtomicBoolean();
  private final Queue<Long> latencies = new ConcurrentLinkedQueue<>();

  /** Call before working on a record. The first call starts the clock. */
  void begin() {
    if (!begun.get() && begun.compareAndSet(false, true)) {
      Bench.report(Map.of("kind", "began", "at_us", now()));
    }
  }

  /** Call after the event's transaction has committed. */
  void committed(Event event) {
    if (event.sentUs() != 0) {
      latencies.add(now() - event.sentUs());
    }
  }

  void stopped() {
    Bench.report(Map.of("kind", "stopped", "latencies_us", latencies));
  }

  private static long now() {
    return ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
  }
}
