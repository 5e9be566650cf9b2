"""What the routers do for versions and aliases, beyond sending calls to them."""
