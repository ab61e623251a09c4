# The shortest useful policy: archive as many rows as possible for at most one percentage point of accuracy.
version: 1
name: orders
source:
  path: data/orders           # relative to this file; files younger than an hour are skipped
target: late                  # the column that users predict
ignore: [id]                  # no model may use these as input
forget: auto
tiers:
  - path: cold                # the archive and the ledger
