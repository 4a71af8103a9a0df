"""Read two plain questions: why is a job slow, and which jobs were hit."""
