pipeline:
  name: shop
source:
  url: postgres://shop@postgres:5432/shop # The password is in PGPASSWORD.
  tables: [public.*]
sink:
  brokers: [kafka:19092]
  format: json
  schemas: false
events:
  readable: true
http:
  listen: 0.0.0.0:9464
