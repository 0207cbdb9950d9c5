"""Reading data as people save it. The public modules import without the `tables` extra."""
