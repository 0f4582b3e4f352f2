package pawl.lab.peer;

import java.io.IOException;
import java.io.OutputStream;
import java.net.HttpURLConnection;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.util.Map;

/** One application. The fields are described on the Go type java.App. */
record Settings(
    String listener,
    String brokers,
    String group,
    String topic,
    int concurrency,
    Map<String, String> consumer,
    String database,
    String service) {

  /** Posts to the outside service and waits for it, with no timeout. */
  void post(String body) throws IOException {
    if (service.isEmpty()) {
      return;
    }
    var call = (HttpURLConnection) URI.create(service).toURL().openConnection();
    call.setDoOutput(true);
    try (OutputStream out = call.getOutputStream()) {
      out.write(body.getBytes(StandardCharsets.UTF_8));
    }
    call.getInputStream().close();
  }
}
