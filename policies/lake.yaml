# A partitioned S3 lake, such as orders/dt=2024-01-31/part-0.parquet. The last 90 days stay untouched.
version: 1
name: lake
source:
  path: s3://lake/orders      # credentials come from the environment or `profile`
  # endpoint_url: https://s3.example.com:9000
  time: dt                    # age files by this partition, not by upload time
  min_age: 90d
target: late
ignore: [id]
forget: auto                  # each older file keeps a fair sample of its rows
tiers:
  - path: s3://archive/orders
  - {path: "s3://archive/deep", storage_class: DEEP_ARCHIVE, after: 90d}
delete_after: 7y
schedule: "0 3 * * 0"         # Sundays
timezone: Europe/Paris
