"""The route table: matches a request's host, path and method to a function."""
