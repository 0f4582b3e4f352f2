CREATE TABLE IF NOT EXISTS pawl_migrations (
    version       integer PRIMARY KEY,
    oldest_reader integer NOT NULL
);

CREATE TABLE IF NOT EXISTS pawl_progress (
    group_id     text    NOT NULL,
    topic        text    NOT NULL,
    partition_id integer NOT NULL,
    token        bigint  NOT NULL,
    topic_id     bytea,
    watermark    bigint,
    done         bytea,
    leader_epoch integer NOT NULL DEFAULT -1,
    commits      bigint  NOT NULL DEFAULT 0,
    updated_at   bigint  NOT NULL,
    PRIMARY KEY (group_id, topic, partition_id)
) WITH (fillfactor = 20);

CREATE TABLE IF NOT EXISTS pawl_inbox (
    id         bytea  PRIMARY KEY,
    expires_at bigint NOT NULL
);

CREATE INDEX IF NOT EXISTS pawl_inbox_expiry ON pawl_inbox (expires_at);

-- Vacuum must not wait for a share of the rows to die, nor fall behind them by
-- sharing a budget with larger tables, nor lock the table to shrink it.
CREATE TABLE IF NOT EXISTS pawl_outbox (
    id         bigint  GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    records    integer NOT NULL,
    size       integer NOT NULL,
    created_at bigint  NOT NULL,
    body       bytea   NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000,
        autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false);

-- A body lives for milliseconds, so the server's slow compression would not pay.
ALTER TABLE pawl_outbox ALTER COLUMN body SET STORAGE EXTERNAL;

CREATE TABLE IF NOT EXISTS pawl_outbox_held (
    id         bigint  GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    record_id  text    NOT NULL UNIQUE,
    lane       bytea   NOT NULL,
    topic      text    NOT NULL,
    refusal    text    NOT NULL,
    size       integer NOT NULL,
    created_at bigint  NOT NULL,
    retry_at   bigint  NOT NULL,
    body       bytea   NOT NULL
);

CREATE INDEX IF NOT EXISTS pawl_outbox_held_lane ON pawl_outbox_held (lane, id);

CREATE TABLE IF NOT EXISTS pawl_leases (
    name       text   PRIMARY KEY,
    holder     bigint NOT NULL,
    expires_at bigint NOT NULL
);

CREATE TABLE IF NOT EXISTS pawl_pauses (
    group_id text NOT NULL,
    topic    text NOT NULL,
    PRIMARY KEY (group_id, topic)
);

CREATE TABLE IF NOT EXISTS pawl_skips (
    group_id      text NOT NULL,
    topic         text NOT NULL,
    partition_id  integer NOT NULL,
    record_offset bigint NOT NULL,
    PRIMARY KEY (group_id, topic, partition_id, record_offset)
);

CREATE TABLE IF NOT EXISTS pawl_replays (
    origin        bytea PRIMARY KEY,
    ticket        bigint NOT NULL UNIQUE,
    state         integer NOT NULL,
    seen          text NOT NULL,
    group_id      text NOT NULL,
    topic         text NOT NULL,
    topic_id      bytea,
    partition_id  integer NOT NULL,
    record_offset bigint NOT NULL,
    record_time   bigint NOT NULL,
    updated_at    bigint NOT NULL,
    size          integer NOT NULL,
    body          bytea
);

CREATE INDEX IF NOT EXISTS pawl_replays_queue ON pawl_replays (group_id, topic, state, record_offset);

INSERT INTO pawl_migrations (version, oldest_reader) VALUES (1, 1) ON CONFLICT DO NOTHING;
