# The shortest useful policy: forget as many rows as a loss of one point of accuracy allows.
version: 1
name: orders
source:
  path: data/orders           # relative to this file; files younger than an hour are left alone
target: late                  # the column that users predict
ignore: [id]                  # no model may use these as input
forget: auto
tiers:
  - path: cold                # forgotten rows go here, with the ledger
