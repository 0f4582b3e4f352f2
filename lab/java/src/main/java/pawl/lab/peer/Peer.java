package pawl.lab.peer;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.core.env.MapPropertySource;

/**
 * Starts and stops Spring applications on request, so that many can share one JVM. Each line of
 * input is a request, and is answered with a line: "ok", or what went wrong.
 */
public final class Peer {
  static final ObjectMapper JSON = new ObjectMapper();

  /** Starts an application or, without settings, stops it. */
  record Request(String name, Settings settings) {}

  private Peer() {}

  public static void serve() throws IOException {
    Map<String, ConfigurableApplicationContext> running = new HashMap<>();
    var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = in.readLine()) != null; ) {
      Request request = JSON.readValue(line, Request.class);
      try {
        if (request.settings() == null) {
          running.remove(request.name()).close();
        } else {
          running.put(request.name(), start(request.settings()));
        }
        System.out.println("ok");
      } catch (RuntimeException e) {
        e.printStackTrace();
        System.out.println(e.toString().replace('\n', ' '));
      }
    }
    // Whoever started this process is gone.
    System.exit(0);
  }

  private static ConfigurableApplicationContext start(Settings settings) {
    var context = new AnnotationConfigApplicationContext();
    context
        .getEnvironment()
        .getPropertySources()
        .addFirst(new MapPropertySource("peer", Map.of("topic", settings.topic())));
    context.getBeanFactory().registerSingleton("settings", settings);
    context.register(Wiring.class);
    context.register(
        switch (settings.listener()) {
          case "early-ack" -> new Class<?>[] {Wiring.Database.class, EarlyAckListener.class};
          case "supplier" -> new Class<?>[] {Wiring.Database.class, SupplierListener.class};
          case "journal" -> new Class<?>[] {Wiring.Database.class, JournalListener.class};
          case "failing" -> new Class<?>[] {DeadLetters.Failing.class};
          case "retryable" -> new Class<?>[] {Wiring.RetryTopics.class, DeadLetters.Retryable.class};
          case "dead-letter-reader" -> new Class<?>[] {DeadLetters.Reader.class};
          default -> throw new IllegalArgumentException("no listener " + settings.listener());
        });
    context.refresh();
    return context;
  }
}
