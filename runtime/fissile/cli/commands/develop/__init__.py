"""Commands for deploying code and watching it run."""
