# Applies each order event to a table exactly once, and passes it on.
#
#   pawl try examples/pipelines/orders.yaml examples/pipelines/orders.jsonl
#   PAWL_BROKERS=localhost:9092 PAWL_DB=mysql://app:secret@localhost/shop pawl run examples/pipelines/orders.yaml

brokers: ${PAWL_BROKERS}
group: ${PAWL_GROUP:-orders}
database: ${PAWL_DB}

# A statement is one text, or one for each database that it must run on.
setup:
  - mysql: |
      CREATE TABLE IF NOT EXISTS orders (
        order_id varchar(255) COLLATE utf8mb4_0900_bin PRIMARY KEY, status varchar(255) NOT NULL,
        version bigint NOT NULL, total_cents bigint NOT NULL, events bigint NOT NULL) CHARSET = utf8mb4
    postgres: &create |
      CREATE TABLE IF NOT EXISTS orders (
        order_id text NOT NULL PRIMARY KEY, status text NOT NULL,
        version bigint NOT NULL, total_cents bigint NOT NULL, events bigint NOT NULL)
    sqlite: *create

topics:
  order-event:
    inbox: value.event_id?
    # NULLIF makes an empty order_id fail, so that its event is dead-lettered.
    sql:
      - mysql: |
          INSERT INTO orders (order_id, status, version, total_cents, events)
          VALUES (NULLIF(:value.order_id, ''), :value.status, :value.version, :value.amount_cents, 1) AS new
          ON DUPLICATE KEY UPDATE
            status      = IF(new.version > orders.version, new.status, orders.status),
            version     = GREATEST(new.version, orders.version),
            total_cents = orders.total_cents + new.total_cents,
            events      = orders.events + 1
        postgres: &upsert |
          INSERT INTO orders (order_id, status, version, total_cents, events)
          VALUES (NULLIF(:value.order_id, ''), :value.status, :value.version, :value.amount_cents, 1)
          ON CONFLICT (order_id) DO UPDATE SET
            status      = CASE WHEN excluded.version > orders.version THEN excluded.status ELSE orders.status END,
            version     = CASE WHEN excluded.version > orders.version THEN excluded.version ELSE orders.version END,
            total_cents = orders.total_cents + excluded.total_cents,
            events      = orders.events + 1
        sqlite: *upsert
    publish: order-applied
    on_tombstone: skip
