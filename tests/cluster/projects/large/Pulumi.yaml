name: large
runtime: python
