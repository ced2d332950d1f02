# Two replicas of the hive, on a PostgreSQL server of your own. Apply racewatch.yaml first, for the namespace, and make
# the secrets that docs/fleet.md lists.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: racewatch-hive
  namespace: racewatch
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: racewatch-hive
  template:
    metadata:
      labels:
        app.kubernetes.io/name: racewatch-hive
    spec:
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
        kubernetes.io/arch: amd64
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: racewatch-hive
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: hive
          image: racewatch:0.1.0
          args:
            - hive
            - serve
            - --listen=0.0.0.0:10096
            - --host-token-file=/etc/racewatch/hosts/token
            - --operator-token-file=/etc/racewatch/operators/token
            - --tls-cert-file=/etc/racewatch/tls/tls.crt
            - --tls-key-file=/etc/racewatch/tls/tls.key
          env:
            - name: RACEWATCH_DATABASE
              valueFrom:
                secretKeyRef: {name: racewatch-database, key: url}
          ports:
            - {name: https, containerPort: 10096}
          livenessProbe:
            httpGet: {path: /-/healthy, port: https, scheme: HTTPS}
          readinessProbe:
            httpGet: {path: /-/ready, port: https, scheme: HTTPS}
          # The limit is for the process that reads debug files.
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: hosts, mountPath: /etc/racewatch/hosts, readOnly: true}
            - {name: operators, mountPath: /etc/racewatch/operators, readOnly: true}
            - {name: tls, mountPath: /etc/racewatch/tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: hosts, secret: {secretName: racewatch-host-token}}
        - {name: operators, secret: {secretName: racewatch-operator-token}}
        - {name: tls, secret: {secretName: racewatch-hive-tls}}
        # Debug files are unpacked here while they are read.
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: racewatch-hive
  namespace: racewatch
spec:
  selector:
    app.kubernetes.io/name: racewatch-hive
  ports:
    - {name: https, port: 10096, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: racewatch-hive
  namespace: racewatch
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: racewatch-hive
---
# The daemons and Prometheus. Add your ingress controller, for operators and for hosts outside the cluster.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: racewatch-hive
  namespace: racewatch
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: racewatch-hive
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: racewatch
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - port: 10096
