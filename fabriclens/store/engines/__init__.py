"""ClickHouse, in this process or as a server."""
