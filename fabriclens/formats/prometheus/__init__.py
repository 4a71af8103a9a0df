"""Exporters' metrics, scraped or read from Prometheus."""
