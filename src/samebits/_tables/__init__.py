"""Reading data as people save it. Only `names` and `dates` work without the `tables` extra."""
