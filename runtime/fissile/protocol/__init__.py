"""The messages that services exchange, and the clients that send them."""
