"""Seeded fabrics and jobs for the demo, tests and benchmarks. Emits only records."""
