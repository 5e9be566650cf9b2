name: guarding
runtime: python
