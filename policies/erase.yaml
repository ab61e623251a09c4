# Permanently delete old rows and a sensitive column. No copy is kept, and nothing can be restored.
version: 1
name: erase
source:
  path: data/orders
forget:
  - {selector: where, sql: "day < DATE '2020-03-01'"}
  - {selector: columns, names: [city]}
forgotten_columns: drop       # remove the column; the default, `blank`, keeps it and writes NULL
action: delete
ledger: ledger                # the record of what was deleted, when, and under which policy
