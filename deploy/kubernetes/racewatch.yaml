# One daemon on each x86-64 node. Set the image, list your services, and name your Prometheus in the NetworkPolicy.
apiVersion: v1
kind: Namespace
metadata:
  name: racewatch
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: racewatch
  namespace: racewatch
data:
  racewatch.toml: |
    # The page has lines of source, and only the NetworkPolicy keeps other pods from it.
    # Where policies are not enforced, set web_config_file instead, and make the two probes tcpSocket ones.
    listen = "0.0.0.0:10095"
    allow_unauthenticated = true

    # [[service]]
    # name = "cache"
    # pod = "shop/cache-*"

    # With hive.yaml:
    # [hive]
    # url = "https://racewatch-hive.racewatch.svc:10096"
    # token_file = "/etc/racewatch-hive/token"
    # ca_file = "/etc/racewatch-hive/ca.pem"
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: racewatch
  namespace: racewatch
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - port: 10095
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: racewatch
  namespace: racewatch
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: racewatch
  template:
    metadata:
      labels:
        app.kubernetes.io/name: racewatch
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "10095"
    spec:
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
        kubernetes.io/arch: amd64
      containers:
        - name: racewatch
          image: racewatch:0.1.0
          env:
            - name: RACEWATCH_HOST
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          ports:
            - {name: http, containerPort: 10095}
          livenessProbe:
            httpGet: {path: /-/healthy, port: http}
          readinessProbe:
            httpGet: {path: /-/ready, port: http}
          # No CPU limit: racewatch keeps to its own budget, and throttling would make it arm too late.
          resources:
            requests: {cpu: 20m, memory: 128Mi}
            limits: {memory: 2Gi}
          securityContext:
            # Kubernetes passes added capabilities to root alone.
            runAsUser: 0
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON, SYS_PTRACE, SYS_ADMIN, DAC_READ_SEARCH, SYS_NICE]
            # The runtime's filter allows bpf, perf_event_open and ptrace to these capabilities.
            seccompProfile: {type: RuntimeDefault}
            # The runtime's profile forbids reading a process that has another profile. Needs Kubernetes 1.30.
            appArmorProfile: {type: Unconfined}
          volumeMounts:
            - {name: config, mountPath: /etc/racewatch, readOnly: true}
            - {name: hive, mountPath: /etc/racewatch-hive, readOnly: true}
            - {name: state, mountPath: /var/lib/racewatch}
            - {name: tmp, mountPath: /tmp}
            - {name: pods, mountPath: /var/log/pods, readOnly: true}
            - {name: containers, mountPath: /var/log/containers, readOnly: true}
      volumes:
        - {name: config, configMap: {name: racewatch}}
        - {name: hive, secret: {secretName: racewatch-host-token, optional: true}}
        - {name: state, hostPath: {path: /var/lib/racewatch, type: DirectoryOrCreate}}
        - {name: tmp, emptyDir: {}}
        # The names of the files in these two say which container belongs to which pod.
        - {name: pods, hostPath: {path: /var/log/pods}}
        - {name: containers, hostPath: {path: /var/log/containers}}
