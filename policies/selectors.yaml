# Several learned steps in a row. The guard refuses the whole plan if it costs more than the budget.
version: 1
name: orders-selectors
source:
  path: data/orders
target: late
ignore: [id]
protect:
  rows: "city = 'Lima' AND late"          # kept whatever the steps say
  columns: [distance, weight]
forget:
  - {selector: enn, k: 3}                 # rows that their neighbours outvote: probably noise
  - {selector: autoencoder, fraction: 5%} # the rows that a network reconstructs worst
  - {selector: pca, fraction: 25%}        # the columns that add least; their values become NULL
  - {selector: evolutionary, fraction: 30%}
guard:
  max_loss: 2%
  models: [gbm, logistic]                 # both must stay within the budget
limits:
  max_fraction: 75%                       # of the source's bytes in one run
tiers:
  - path: cold
