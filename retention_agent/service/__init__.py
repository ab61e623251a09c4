"""The `serve` daemon: runs a folder of policies on schedule, and reports on them over HTTP."""
