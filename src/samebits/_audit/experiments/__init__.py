"""The experiments behind `check` and `locate`, free of any one framework."""
