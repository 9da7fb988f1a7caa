apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tidegate
spec:
  replicas: 3
  template:
    spec:
      containers:
        - name: tidegate
          # Kustomize puts a patch's variables first, and one can refer only to those before it.
          env:
            - name: POD_NAMESPACE
            - name: BROKERS_DOMAIN
            - name: TIDEGATE_VOTERS
              value: 0@tidegate-0.$(BROKERS_DOMAIN):9093,1@tidegate-1.$(BROKERS_DOMAIN):9093,2@tidegate-2.$(BROKERS_DOMAIN):9093
            - name: TIDEGATE_AUTO_CREATE_TOPICS_ENABLE
              value: "false"
            - name: TIDEGATE_DEFAULT_REPLICATION_FACTOR
              value: "3"
            - name: TIDEGATE_MIN_INSYNC_REPLICAS
              value: "2"
