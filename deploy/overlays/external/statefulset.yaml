apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tidegate
spec:
  template:
    spec:
      containers:
        - name: tidegate
          # Kustomize puts a patch's variables first, and one can refer only to those before it.
          env:
            - name: POD_NAME
            - name: POD_NAMESPACE
            - name: BROKERS_DOMAIN
            - name: EXTERNAL_DOMAIN
              value: kafka.example.com
            - name: TIDEGATE_LISTENERS
              value: PLAINTEXT://0.0.0.0:9092,EXTERNAL://0.0.0.0:9094
            - name: TIDEGATE_ADVERTISED_LISTENERS
              value: PLAINTEXT://$(POD_NAME).$(BROKERS_DOMAIN):9092,EXTERNAL://$(POD_NAME).$(EXTERNAL_DOMAIN):9094
            - name: TIDEGATE_LISTENER_SECURITY_PROTOCOL_MAP
              value: ADMIN:SASL_PLAINTEXT,EXTERNAL:SASL_SSL
            - name: TIDEGATE_SSL_KEYSTORE_LOCATION
              value: /etc/tidegate-tls/tls.crt
            - name: TIDEGATE_SSL_KEY_LOCATION
              value: /etc/tidegate-tls/tls.key
          ports:
            - {name: external, containerPort: 9094}
          volumeMounts:
            - {name: tls, mountPath: /etc/tidegate-tls, readOnly: true}
      volumes:
        - name: tls
          secret:
            secretName: tidegate-tls
