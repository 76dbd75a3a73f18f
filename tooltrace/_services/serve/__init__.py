"""`serve`: takes spans over OTLP into a store, and gives the store's calls as metrics."""
