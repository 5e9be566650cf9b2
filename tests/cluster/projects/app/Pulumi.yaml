name: app
runtime: python
