name: owned
runtime: python
