name: keda-test
runtime: python
