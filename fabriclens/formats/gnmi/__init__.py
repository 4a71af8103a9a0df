"""gNMI notifications, live or saved, and each vendor's leaves."""
