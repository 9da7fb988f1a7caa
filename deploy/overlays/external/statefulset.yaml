apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tidegate
spec:
  template:
    spec:
      containers:
        - name: tidegate
          env:
            - name: EXTERNAL_DOMAIN
              value: kafka.example.com
