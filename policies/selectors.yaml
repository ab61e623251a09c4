# Several methods in sequence. The guard refuses the whole plan if it could cost more accuracy than `max_loss`.
# These methods favour some rows, so shares and averages in the source shift. `balanced` keeps them right.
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
  - {selector: enn, k: 3}                 # rows whose target value is probably wrong
  - {selector: autoencoder, fraction: 5%} # the most unusual rows
  - {selector: pca, fraction: 25%}        # the columns that add least; their values become NULL
  - {selector: evolutionary, fraction: 30%}
guard:
  max_loss: 2%
  models: [gbm, logistic]                 # the default; both must stay within `max_loss`, in accuracy and AUC
limits:
  max_fraction: 75%                       # of the source's bytes in one run
tiers:
  - path: cold
