package trial

import (
	"context"
	"fmt"

	"github.com/pawl/pawl/lab/bench/orders"
)

// DescribeDatabase returns a server's version. It fails if commits there are
// not durable, because no comparison on such a server would mean anything.
func (r *Rig) DescribeDatabase(ctx context.Context, dialect orders.Dialect) (string, error) {
	query := `SELECT current_setting('server_version'),
		current_setting('fsync') = 'on' AND current_setting('synchronous_commit') <> 'off'`
	if dialect == orders.MySQL {
		query = `SELECT CONCAT(@@version, IF(@@log_bin, ', with binary log', ', no binary log')),
			@@innodb_flush_log_at_trx_commit = 1 AND (@@sync_binlog = 1 OR NOT @@log_bin)`
	}
	db, err := orders.Open(r.servers.Databases[dialect])
	if err != nil {
		return "", err
	}
	defer db.Close()
	var version string
	var durable bool
	if err := db.QueryRowContext(ctx, query).Scan(&version, &durable); err != nil {
		return "", fmt.Errorf("ask %s for its version: %w", dialect, err)
	}
	if !durable {
		return "", fmt.Errorf("commits on this %s server are not durable; turn its flushing on", dialect)
	}
	return version, nil
}

// DescribeBroker returns the broker's version, as far as its protocol shows it.
func (r *Rig) DescribeBroker(ctx context.Context) (string, error) {
	brokers, err := r.admin.ApiVersions(ctx)
	if err != nil {
		return "", fmt.Errorf("ask Kafka for its version: %w", err)
	}
	broker := brokers.Sorted()[0]
	if broker.Err != nil {
		return "", fmt.Errorf("ask Kafka for its version: %w", broker.Err)
	}
	return broker.VersionGuess(), nil
}
