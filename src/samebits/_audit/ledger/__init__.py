"""The ledger: an append-only record of published values, against which each day's file is compared."""
