"""SNMP walks, and what their tables mean."""
