"""Reading data as people save it. Modules without a leading underscore import without the `tables` extra."""
