"""Request -> Completion: providers, the embedded engine, the cluster and the cache."""
