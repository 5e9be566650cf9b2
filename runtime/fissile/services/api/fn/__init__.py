"""Fn's management API, `/v2`, over our resources. The calls themselves are the router's."""
