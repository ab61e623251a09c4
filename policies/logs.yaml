# A disk of unlabelled tables and logs. Rules are orders, so no target is needed.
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
  max_bytes: 50GB             # work a backlog off in instalments, oldest first
tiers:
  - path: cold
delete_after: 2y              # counted from archival
schedule: "0 3 * * *"         # for `serve`
when: {disk_above: 85%, until: 75%}
