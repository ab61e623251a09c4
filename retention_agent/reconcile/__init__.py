"""Recognising thinned files by their rows after owners have edited, re-saved, re-synced or compacted them.

A *predecessor* is a lineage whose hot file has changed. Its *survivors* are the rows that file had, and a
*successor* is a file in which they are found. Start at `reconciliation.reconcile`.
"""
