"""Bring the records of older stores to today's form, as they are read.

Nothing on disk is rewritten. So a store is never half migrated, a read-only one opens, and the checksums that
pins name stay. A migration leaves its argument alone, and passes a record of today through as it is.
"""
