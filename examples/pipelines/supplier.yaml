# Posts each order event to a supplier, in order per key, however slow it is.
# It needs no database: progress is kept in Kafka.
#
#   export SUPPLIER_URL=http://localhost:8080/orders SUPPLIER_TOKEN=secret
#   pawl try examples/pipelines/supplier.yaml examples/pipelines/orders.jsonl
#   PAWL_BROKERS=localhost:9092 pawl run examples/pipelines/supplier.yaml

brokers: ${PAWL_BROKERS}
group: ${PAWL_GROUP:-supplier}

topics:
  order-event:
    http:
      url: ${SUPPLIER_URL}
      headers:
        Authorization: Bearer ${SUPPLIER_TOKEN}
      connect_timeout: 3s
    timeout: 60s
    workers: 200
    retry:
      attempts: 4
      delay: 1s
    on_tombstone: skip
