schema_version: 20180708
name: hello
version: 0.0.1
runtime: python
entrypoint: /python/bin/fdk /function/func.py handler
memory: 256
config:
  GREETING: Hello
triggers:
  - name: hello
    type: http
    source: /hello
