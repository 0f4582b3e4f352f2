package pawl.lab;

import pawl.lab.bench.Bench;
import pawl.lab.peer.Peer;

/** Runs the mode that the first argument names. Each mode has a package of its own. */
public final class Main {
  private Main() {}

  public static void main(String[] args) {
    try {
      switch (args.length == 0 ? "" : args[0]) {
        case "bench" -> Bench.serve();
        case "peer" -> Peer.serve();
        default -> throw new IllegalArgumentException("the first argument must be bench or peer");
      }
    } catch (Exception e) {
      e.printStackTrace();
      // A client's threads would otherwise keep a failed program alive.
      System.exit(1);
    }
  }
}
