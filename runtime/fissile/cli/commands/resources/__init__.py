"""Commands for functions, and for the resources that they are made of."""
