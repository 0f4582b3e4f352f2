package main

// An event comes again only if an operator rewinds the group. Its latest
// outcome then replaces the first.
const (
	createSubmissions = `CREATE TABLE IF NOT EXISTS submissions (
		idempotency_key varchar(36) PRIMARY KEY,
		order_id        text NOT NULL,
		version         bigint NOT NULL,
		status          integer NOT NULL,
		reply           text NOT NULL)`

	insertSubmission = `INSERT INTO submissions (idempotency_key, order_id, version, status, reply) `

	// PostgreSQL and SQLite.
	saveSubmission = insertSubmission + `VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT (idempotency_key) DO UPDATE SET status = excluded.status, reply = excluded.reply`

	saveSubmissionMySQL = insertSubmission + `VALUES (?, ?, ?, ?, ?) AS new
		ON DUPLICATE KEY UPDATE status = new.status, reply = new.reply`
)
