"""Follow what jobs write, with their own users' rights."""
