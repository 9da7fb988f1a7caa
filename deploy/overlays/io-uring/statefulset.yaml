apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tidegate
spec:
  template:
    spec:
      securityContext:
        seccompProfile:
          type: Localhost
          localhostProfile: tidegate-io-uring.json
      containers:
        - name: tidegate
          env:
            - name: TIDEGATE_IO_BACKEND
              value: uring
