# A disk of tables and logs with no column to predict. These steps need no `target`.
version: 1
name: logs
source:
  path: data
  exclude: ["staging/**"]
protect:
  files: ["audit/**"]
forget:
  - {selector: files, include: ["*.log"], older_than: 30d}   # whole files of any type
  - {selector: duplicates}                                   # exact repeats, across files too
limits:
  max_bytes: 50GB             # about this much per run, oldest files first
tiers:
  - path: cold
delete_after: 2y              # counted from archival
schedule: "0 3 * * *"         # used by `retention-agent serve`
when: {disk_above: 85%, until: 75%}
