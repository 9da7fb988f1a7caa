apiVersion: v2
name: tidegate
description: A Kafka-compatible broker that runs your rules as sandboxed plugins
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.28.0-0"
