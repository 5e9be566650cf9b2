apiVersion: fission.io/v1
kind: DeploymentConfig
name: sample
uid: d7021284-d6c6-43a5-ba42-4ab7cc91bb3f
