# Gives each broker a name. The names must resolve before the pods are ready, or no quorum forms.
apiVersion: v1
kind: Service
metadata:
  name: tidegate-brokers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  ports:
    - {name: kafka, port: 9092, targetPort: kafka}
    - {name: cluster, port: 9093, targetPort: cluster}
    - {name: metrics, port: 9464, targetPort: metrics}
---
# For bootstrapping clients, and for admin calls, which any broker takes.
apiVersion: v1
kind: Service
metadata:
  name: tidegate
spec:
  ports:
    - {name: kafka, port: 9092, targetPort: kafka}
    - {name: admin, port: 9644, targetPort: admin}
