kind: DeploymentConfig
name: shop
uid: "1"
---
kind: ArchiveUploadSpec
name: code
rootdir: .
include: [hi.py]
exclude: [tests]
---
kind: Environment
metadata:
  name: py
  namespace: default
  labels:
    team: shop
spec:
  version: 3
  poolsize: 1
  resources:
    limits:
      cpu: 0.5
  runtime:
    image: fission/python-env
    container:
      name: py
      env:
        - name: PORT
          value: 80
    podspec:
      containers:
        - name: py
          securityContext:
            runAsUser: 1
      volumes:
        - name: scratch
          emptyDir: {}
      tolerations: []
---
kind: Package
metadata:
  name: code
spec:
  environment:
    name: py
    namespace: ""
  source:
    type: url
    url: archive://code
    checksum: {}
  deployment:
    literal: YQ==
---
kind: Function
metadata:
  name: hi
  annotations:
    note: text
spec:
  InvokeStrategy:
    ExecutionStrategy:
      ExecutorType: newdeploy
      MaxScale: 2
      hpaMetrics: []
  environment:
    name: py
  package:
    packageref:
      name: code
      namespace: default
  secrets:
    - name: db
      namespace: ""
  env:
    - name: A
      value: b
  later: 1
---
kind: HTTPTrigger
metadata:
  name: hi
spec:
  functionref:
    type: function-weights
    functionweights:
      hi: 100
  relativeurl: /hi/{name}
  methods: [get]
  createingress: true
  ingressconfig:
    path: /hi
  corsConfig:
    allowOrigins: ["*"]
    maxAge: 1m
---
kind: TimeTrigger
metadata:
  name: hi
spec:
  functionref:
    type: name
    name: hi
  cron: "@daily"
  subpath: /
---
kind: MessageQueueTrigger
metadata:
  name: hi
spec:
  functionref: {type: name, name: hi}
  messageQueueType: kafka
  topic: orders
  metadata:
    lagThreshold: 5
  podspec:
    containers: []
---
kind: KubernetesWatchTrigger
metadata:
  name: hi
spec:
  functionref: {type: name, name: hi}
  namespace: ""
  type: pod
  labelselector:
    app: shop
---
kind: CanaryConfig
metadata:
  name: hi
spec:
  trigger: hi
  oldfunction: hi
  newfunction: ho
  weightincrement: 20
  duration: 1m
