# Three token servers behind one Service. They need a Redis, and this Secret:
#   kubectl create secret generic token-server \
#     --from-literal=redis=redis://redis:6379 --from-literal=admin-token="$(openssl rand -hex 16)"
apiVersion: v1
kind: ConfigMap
metadata:
  name: token-server-rules
data:
  rules.yaml: |
    flow:
      - resource: orders
        count: 100
        clusterConfig: {flowId: 1}
---
# A StatefulSet, so that each server keeps its copy of the rules, and can start while Redis is away.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: token-server
spec:
  replicas: 3
  serviceName: token-server-pods
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: token-server}
  template:
    metadata:
      labels: {app: token-server}
    spec:
      # A Service named token-server would set TOKEN_SERVER_PORT here, to a value that is no port.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: token-server}
      containers:
        - name: token-server
          image: registry.example/token-server:0.1.0 # Build the Dockerfile, and push it to your registry.
          args: [serve, --rules, /etc/token-server/rules.yaml]
          env:
            - name: TOKEN_SERVER_REDIS
              valueFrom:
                secretKeyRef: {name: token-server, key: redis}
            - name: TOKEN_SERVER_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: token-server, key: admin-token}
          ports:
            - {name: sentinel, containerPort: 18730}
            - {name: http, containerPort: 18731}
            - {name: admin, containerPort: 18732}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            initialDelaySeconds: 15
            periodSeconds: 5
          lifecycle:
            preStop: # Go on serving until the Service has stopped sending connections here.
              exec:
                command: [sleep, "5"]
          resources: # No CPU limit: a throttled server misses the Java client's 20 ms.
            requests: {cpu: "1", memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: rules, mountPath: /etc/token-server, readOnly: true}
            - {name: state, mountPath: /var/lib/token-server}
      volumes:
        - name: rules
          configMap: {name: token-server-rules}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: limits
spec:
  selector: {app: token-server}
  ports:
    - {name: sentinel, port: 18730}
    - {name: http, port: 18731}
    - {name: admin, port: 18732}
---
apiVersion: v1
kind: Service
metadata:
  name: token-server-pods
spec:
  clusterIP: None
  selector: {app: token-server}
  ports:
    - {name: admin, port: 18732}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: token-server
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: token-server}
---
# The decision ports have no authentication, so only pods with this label may reach them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: token-server
spec:
  podSelector:
    matchLabels: {app: token-server}
  ingress:
    - from:
        - podSelector:
            matchLabels: {token-server-client: "true"}
      ports: [{port: sentinel}, {port: http}]
    - ports: [{port: admin}]
