name: domains
runtime: python
