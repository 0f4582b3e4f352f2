package pawl.lab.bench;

import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.PropertyNamingStrategies;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Map;

/**
 * Serves the benchmark's jobs one after another, so that the JVM stays warm between them. The
 * protocol is described in the Go package bench/contestant.
 */
public final class Bench {
  static final ObjectMapper JSON =
      new ObjectMapper()
          .setPropertyNamingStrategy(PropertyNamingStrategies.SNAKE_CASE)
          .disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES);

  private Bench() {}

  public static void serve() throws Exception {
    var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = in.readLine()) != null; ) {
      Meter meter = new Meter();
      AutoCloseable contestant = start(JSON.readValue(line, Job.class), meter);
      in.readLine();
      contestant.close();
      // The next job should not pay for this one's garbage.
      System.gc();
      meter.stopped();
    }
  }

  private static AutoCloseable start(Job job, Meter meter) throws Exception {
    return switch (job.contestant()) {
      case "spring-record" -> SpringListener.perRecord(job, meter);
      case "spring-batch" -> SpringListener.batch(job, meter);
      case "parallel-consumer" -> ParallelCalls.start(job, meter);
      default -> throw new IllegalArgumentException("no contestant " + job.contestant());
    };
  }

  static void report(Map<String, Object> report) {
    System.out.println(JSON.valueToTree(report).toString());
  }
}
