---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: 3ad14779-9ecf-4073-8e0a-734a924ff4a0
spec:
  functionref:
    type: name
    name: kept
  relativeurl: /kept
  methods:
  - GET
