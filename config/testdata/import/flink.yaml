source:
  type: postgres
  hostname: db
  username: cdc
  password: hunter2
  tables: shop.public.\.*, shop.sales.order_[0-9]+
  tables.exclude: shop.public.audit
  slot.name: to_lake
  server-time-zone: Europe/Oslo
  scan.incremental.snapshot.chunk.size: 4096
sink:
  type: kafka
  properties.bootstrap.servers: PLAINTEXT://kafka:9092
  partition.strategy: hash-by-key
route:
  - source-table: sales.order_\.*
    sink-table: ods.orders
transform:
  - source-table: public.customers
    projection: id, `Full Name` AS name, UPPER(city) AS city_code
    filter: NOT (age < 18 OR country IN ('AQ', 'BV'))
pipeline:
  name: Shop to lake
  parallelism: 2
