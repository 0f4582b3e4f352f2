# kubectl create secret generic orders --from-literal=database-url='postgres://...'
# kubectl apply -f orders.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: orders
data:
  pipeline.yaml: |
    brokers: kafka:9092
    group: orders
    database: ${DATABASE_URL}
    # The kubelet and Prometheus come from outside the pod.
    admin: 0.0.0.0:9464
    grace: 10s
    topics:
      payments:
        inbox: value.payment_id
        sql: UPDATE orders SET paid_cents = paid_cents + :value.cents WHERE id = :value.order_id
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders
spec:
  replicas: 2
  selector:
    matchLabels: {app: orders}
  template:
    metadata:
      labels: {app: orders}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      # The grace, and 15 s for the last commit, the relay and leaving the group.
      terminationGracePeriodSeconds: 25
      containers:
        - name: pawl
          image: pawl:v0.1.0 # built from the Dockerfile, and pushed to your registry
          args: [run, /etc/pawl/pipeline.yaml, --json]
          env:
            - name: DATABASE_URL
              valueFrom:
                secretKeyRef: {name: orders, key: database-url}
          ports:
            - {name: admin, containerPort: 9464}
          # Neither probe fails in an outage of the database or Kafka, where a
          # restart would not help.
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: pipeline, mountPath: /etc/pawl}
      volumes:
        - name: pipeline
          configMap: {name: orders}
