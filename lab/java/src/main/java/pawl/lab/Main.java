package pawl.lab;

import pawl.lab.bench.Bench;

/** Runs the mode that the first argument names. Each mode has a package of its own. */
public final class Main {
  private Main() {}

  public static void main(String[] args) {
    try {
      switch (args.length == 0 ? "" : args[0]) {
        case "bench" -> Bench.serve();
        default -> throw new IllegalArgumentException("the first argument must be a mode: bench");
      }
    } catch (Exception e) {
      e.printStackTrace();
      // A client's threads would otherwise keep a failed program alive.
      System.exit(1);
    }
  }
}
