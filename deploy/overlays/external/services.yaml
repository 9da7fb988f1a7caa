apiVersion: v1
kind: Service
metadata:
  name: tidegate-0-external
spec:
  type: LoadBalancer
  # A restarted broker leads some partitions before it is ready.
  publishNotReadyAddresses: true
  selector:
    statefulset.kubernetes.io/pod-name: tidegate-0
  ports:
    - {name: external, port: 9094, targetPort: external}
---
apiVersion: v1
kind: Service
metadata:
  name: tidegate-1-external
spec:
  type: LoadBalancer
  # A restarted broker leads some partitions before it is ready.
  publishNotReadyAddresses: true
  selector:
    statefulset.kubernetes.io/pod-name: tidegate-1
  ports:
    - {name: external, port: 9094, targetPort: external}
---
apiVersion: v1
kind: Service
metadata:
  name: tidegate-2-external
spec:
  type: LoadBalancer
  # A restarted broker leads some partitions before it is ready.
  publishNotReadyAddresses: true
  selector:
    statefulset.kubernetes.io/pod-name: tidegate-2
  ports:
    - {name: external, port: 9094, targetPort: external}
