name: framework
runtime: python
