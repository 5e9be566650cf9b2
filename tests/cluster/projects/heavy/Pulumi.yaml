name: heavy
runtime: python
