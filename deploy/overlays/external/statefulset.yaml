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
              value: SASL_SSL://:9092,EXTERNAL://:9094
            - name: TIDEGATE_ADVERTISED_LISTENERS
              value: SASL_SSL://$(POD_NAME).$(BROKERS_DOMAIN):9092,EXTERNAL://$(POD_NAME).$(EXTERNAL_DOMAIN):9094
            - name: TIDEGATE_LISTENER_SECURITY_PROTOCOL_MAP
              value: ADMIN:SASL_SSL,CLUSTER:SSL,EXTERNAL:SASL_SSL
            - name: TIDEGATE_LISTENER_NAME_EXTERNAL_SSL_KEYSTORE_LOCATION
              value: /etc/tidegate-external-tls/tls.crt
            - name: TIDEGATE_LISTENER_NAME_EXTERNAL_SSL_KEY_LOCATION
              value: /etc/tidegate-external-tls/tls.key
          ports:
            - {name: external, containerPort: 9094}
          volumeMounts:
            - {name: external-tls, mountPath: /etc/tidegate-external-tls, readOnly: true}
      volumes:
        - name: external-tls
          secret:
            secretName: tidegate-external-tls
