# The shortest useful policy: keep a fair sample of the rows, and archive the rest. The sample is as small as
# it can be while a tree model and a linear one lose at most one point of accuracy and of AUC.
version: 1
name: orders
source:
  path: data/orders           # relative to this file; files younger than an hour are skipped
target: late                  # the column that users predict, or a list of them
ignore: [id]                  # no model may use these as input
forget: auto                  # `balanced` at `max`; test and validation data stays whole
tiers:
  - path: cold                # the archive and the ledger
