name: settings
runtime: python
