"""What calls a function when something happens, other than an HTTP request."""
