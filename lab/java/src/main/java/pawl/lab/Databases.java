package pawl.lab;

import com.zaxxer.hikari.HikariConfig;
import com.zaxxer.hikari.HikariDataSource;
import java.net.URI;
import java.sql.Connection;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.List;

/** Opens the postgres:// and mysql:// URLs that the Go side uses. */
public final class Databases {
  private Databases() {}

  /**
   * Returns a pool whose connections are all open, tuned as HikariCP and the drivers advise.
   * Autocommit is off, which saves two round trips a transaction on MySQL.
   */
  public static HikariDataSource open(String url, int connections) throws SQLException {
    URI uri = URI.create(url);
    HikariConfig config = new HikariConfig();
    String[] account = uri.getUserInfo().split(":", 2);
    config.setUsername(account[0]);
    config.setPassword(account.length > 1 ? account[1] : "");
    config.setMaximumPoolSize(connections);
    config.setAutoCommit(false);
    config.setTransactionIsolation("TRANSACTION_READ_COMMITTED");

    String address = uri.getHost() + ":" + uri.getPort() + uri.getPath();
    if (uri.getScheme().equals("mysql")) {
      config.setJdbcUrl(
          "jdbc:mysql://" + address + "?sslMode=DISABLED&allowPublicKeyRetrieval=true"
              + "&rewriteBatchedStatements=true&useServerPrepStmts=true&cachePrepStmts=true"
              + "&prepStmtCacheSize=250&prepStmtCacheSqlLimit=2048&useLocalSessionState=true"
              + "&cacheResultSetMetadata=true&cacheServerConfiguration=true"
              + "&elideSetAutoCommits=true&maintainTimeStats=false");
    } else {
      config.setJdbcUrl(
          "jdbc:postgresql://" + address + "?sslmode=disable&reWriteBatchedInserts=true");
    }

    HikariDataSource pool = new HikariDataSource(config);
    List<Connection> held = new ArrayList<>();
    while (held.size() < connections) {
      held.add(pool.getConnection());
    }
    for (Connection connection : held) {
      connection.close();
    }
    return pool;
  }
}
