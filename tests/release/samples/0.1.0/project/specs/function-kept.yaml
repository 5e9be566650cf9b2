---
kind: ArchiveUploadSpec
name: first-py-7979
include:
- first.py
---
apiVersion: fission.io/v1
kind: Package
metadata:
  name: kept-9af22295-e529-484f-83e1-acc5a2a01427
spec:
  environment:
    namespace: ''
    name: python
  deployment:
    type: url
    url: archive://first-py-7979
---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: kept
spec:
  environment:
    namespace: ''
    name: python
  package:
    packageref:
      namespace: ''
      name: kept-9af22295-e529-484f-83e1-acc5a2a01427
  InvokeStrategy:
    StrategyType: execution
    ExecutionStrategy:
      ExecutorType: poolmgr
      SpecializationTimeout: 120
  functionTimeout: 60
  idletimeout: 120
  concurrency: 500
  requestsPerPod: 1
