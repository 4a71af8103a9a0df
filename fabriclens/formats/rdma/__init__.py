"""RDMA adapters: their counters, settings and queue pairs."""
