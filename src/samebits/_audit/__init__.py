"""Tools that tell why a result changed: `check`, `snoop` and the ledger."""
