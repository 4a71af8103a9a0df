"""sFlow datagrams and packet captures."""
