CREATE TABLE IF NOT EXISTS pawl_migrations (
    version       INT PRIMARY KEY,
    oldest_reader INT NOT NULL
) ENGINE = InnoDB;

-- Names and keys are binary, so that no collation makes two of them equal.
CREATE TABLE IF NOT EXISTS pawl_progress (
    group_id     VARBINARY(255) NOT NULL,
    topic        VARBINARY(255) NOT NULL,
    partition_id INT    NOT NULL,
    token        BIGINT NOT NULL,
    topic_id     BINARY(16),
    watermark    BIGINT,
    done         MEDIUMBLOB,
    leader_epoch INT    NOT NULL DEFAULT -1,
    commits      BIGINT NOT NULL DEFAULT 0,
    updated_at   BIGINT NOT NULL,
    PRIMARY KEY (group_id, topic, partition_id)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS pawl_inbox (
    id         VARBINARY(80) PRIMARY KEY,
    token      BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    KEY pawl_inbox_expiry (expires_at)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS pawl_outbox (
    id         BIGINT   AUTO_INCREMENT PRIMARY KEY,
    records    INT      NOT NULL,
    size       INT      NOT NULL,
    created_at BIGINT   NOT NULL,
    body       LONGBLOB NOT NULL
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS pawl_outbox_held (
    id         BIGINT         AUTO_INCREMENT PRIMARY KEY,
    record_id  VARBINARY(36)  NOT NULL UNIQUE,
    lane       BINARY(16)     NOT NULL,
    topic      VARBINARY(255) NOT NULL,
    refusal    BLOB           NOT NULL,
    size       INT            NOT NULL,
    created_at BIGINT         NOT NULL,
    retry_at   BIGINT         NOT NULL,
    body       LONGBLOB       NOT NULL,
    KEY pawl_outbox_held_lane (lane, id)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS pawl_leases (
    name       VARBINARY(64) PRIMARY KEY,
    holder     BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS pawl_pauses (
    group_id VARBINARY(255) NOT NULL,
    topic    VARBINARY(255) NOT NULL,
    PRIMARY KEY (group_id, topic)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS pawl_skips (
    group_id      VARBINARY(255) NOT NULL,
    topic         VARBINARY(255) NOT NULL,
    partition_id  INT NOT NULL,
    record_offset BIGINT NOT NULL,
    PRIMARY KEY (group_id, topic, partition_id, record_offset)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS pawl_replays (
    origin        BINARY(16) PRIMARY KEY,
    ticket        BIGINT NOT NULL UNIQUE,
    state         INT NOT NULL,
    seen          VARBINARY(320) NOT NULL,
    group_id      VARBINARY(255) NOT NULL,
    topic         VARBINARY(255) NOT NULL,
    topic_id      BINARY(16),
    partition_id  INT NOT NULL,
    record_offset BIGINT NOT NULL,
    record_time   BIGINT NOT NULL,
    updated_at    BIGINT NOT NULL,
    size          INT NOT NULL,
    body          LONGBLOB,
    KEY pawl_replays_queue (group_id, topic, state, record_offset)
) ENGINE = InnoDB;

INSERT INTO pawl_migrations (version, oldest_reader) VALUES (1, 1) ON DUPLICATE KEY UPDATE version = version;
