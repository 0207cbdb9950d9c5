"""`locate`, for each framework: shows its ops to the search in `experiments`."""
