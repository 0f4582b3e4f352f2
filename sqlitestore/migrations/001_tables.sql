CREATE TABLE IF NOT EXISTS pawl_migrations (
    version       INTEGER PRIMARY KEY,
    oldest_reader INTEGER NOT NULL
);

CREATE TABLE IF NOT EXISTS pawl_progress (
    group_id     TEXT    NOT NULL,
    topic        TEXT    NOT NULL,
    partition_id INTEGER NOT NULL,
    token        INTEGER NOT NULL,
    topic_id     BLOB,
    watermark    INTEGER,
    done         BLOB,
    leader_epoch INTEGER NOT NULL DEFAULT -1,
    commits      INTEGER NOT NULL DEFAULT 0,
    updated_at   INTEGER NOT NULL,
    PRIMARY KEY (group_id, topic, partition_id)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS pawl_inbox (
    id         BLOB    PRIMARY KEY,
    token      INTEGER NOT NULL,
    expires_at INTEGER NOT NULL
) WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS pawl_inbox_expiry ON pawl_inbox (expires_at);

-- AUTOINCREMENT never reuses an id, which a late relay might still delete.
CREATE TABLE IF NOT EXISTS pawl_outbox (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    records    INTEGER NOT NULL,
    size       INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    body       BLOB    NOT NULL
);

CREATE TABLE IF NOT EXISTS pawl_outbox_held (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    record_id  TEXT    NOT NULL UNIQUE,
    lane       BLOB    NOT NULL,
    topic      TEXT    NOT NULL,
    refusal    TEXT    NOT NULL,
    size       INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    retry_at   INTEGER NOT NULL,
    body       BLOB    NOT NULL
);

CREATE INDEX IF NOT EXISTS pawl_outbox_held_lane ON pawl_outbox_held (lane, id);

CREATE TABLE IF NOT EXISTS pawl_leases (
    name       TEXT    PRIMARY KEY,
    holder     INTEGER NOT NULL,
    expires_at INTEGER NOT NULL
);

CREATE TABLE IF NOT EXISTS pawl_pauses (
    group_id TEXT NOT NULL,
    topic    TEXT NOT NULL,
    PRIMARY KEY (group_id, topic)
);

CREATE TABLE IF NOT EXISTS pawl_skips (
    group_id      TEXT NOT NULL,
    topic         TEXT NOT NULL,
    partition_id  INTEGER NOT NULL,
    record_offset INTEGER NOT NULL,
    PRIMARY KEY (group_id, topic, partition_id, record_offset)
);

CREATE TABLE IF NOT EXISTS pawl_replays (
    origin        BLOB PRIMARY KEY,
    ticket        INTEGER NOT NULL UNIQUE,
    state         INTEGER NOT NULL,
    seen          TEXT NOT NULL,
    group_id      TEXT NOT NULL,
    topic         TEXT NOT NULL,
    topic_id      BLOB,
    partition_id  INTEGER NOT NULL,
    record_offset INTEGER NOT NULL,
    record_time   INTEGER NOT NULL,
    updated_at    INTEGER NOT NULL,
    size          INTEGER NOT NULL,
    body          BLOB
);

CREATE INDEX IF NOT EXISTS pawl_replays_queue ON pawl_replays (group_id, topic, state, record_offset);

INSERT INTO pawl_migrations (version, oldest_reader) VALUES (1, 1) ON CONFLICT DO NOTHING;
