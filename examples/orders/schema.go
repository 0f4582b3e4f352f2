package main

// Every event adds to the totals, so a loss or a repeat shows. The status and
// the version only move forward.
const (
	createOrders = `CREATE TABLE IF NOT EXISTS orders (
		order_id    text PRIMARY KEY,
		status      text NOT NULL,
		version     bigint NOT NULL,
		total_cents bigint NOT NULL,
		events      bigint NOT NULL)`

	// PostgreSQL and SQLite.
	upsertOrder = `INSERT INTO orders (order_id, status, version, total_cents, events) VALUES ($1, $2, $3, $4, 1)
		ON CONFLICT (order_id) DO UPDATE SET
			status      = CASE WHEN excluded.version > orders.version THEN excluded.status ELSE orders.status END,
			version     = CASE WHEN excluded.version > orders.version THEN excluded.version ELSE orders.version END,
			total_cents = orders.total_cents + excluded.total_cents,
			events      = orders.events + 1`

	// MySQL's default collation would make "A-1" and "a-1" one order.
	createOrdersMySQL = `CREATE TABLE IF NOT EXISTS orders (
		order_id    varchar(255) COLLATE utf8mb4_0900_bin PRIMARY KEY,
		status      varchar(255) NOT NULL,
		version     bigint NOT NULL,
		total_cents bigint NOT NULL,
		events      bigint NOT NULL) CHARSET = utf8mb4`

	// MySQL assigns from left to right, so the status goes before the version.
	upsertOrderMySQL = `INSERT INTO orders (order_id, status, version, total_cents, events) VALUES (?, ?, ?, ?, 1) AS new
		ON DUPLICATE KEY UPDATE
			status      = IF(new.version > orders.version, new.status, orders.status),
			version     = GREATEST(new.version, orders.version),
			total_cents = orders.total_cents + new.total_cents,
			events      = orders.events + 1`
)
