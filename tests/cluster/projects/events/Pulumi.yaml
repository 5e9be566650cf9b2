name: events
runtime: python
