# Runs workflows, plans, reports and webhooks. It stays off spot nodes, so that resuming a preempted stage never waits for it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: temper-control
spec:
  replicas: 2
  selector:
    matchLabels: { app: temper, role: control }
  template:
    metadata:
      labels: { app: temper, role: control }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9464" }
    spec:
      serviceAccountName: temper
      terminationGracePeriodSeconds: 30
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - { key: cloud.google.com/gke-spot, operator: NotIn, values: ["true"] }
                  - { key: eks.amazonaws.com/capacityType, operator: NotIn, values: [SPOT] }
                  - { key: karpenter.sh/capacity-type, operator: NotIn, values: [spot] }
                  - { key: kubernetes.azure.com/scalesetpriority, operator: NotIn, values: [spot] }
      containers:
        - name: worker
          image: temper
          # It needs no GPU itself, but sizes its plans for the compute workers' GPUs.
          args: [worker, --role=control, --device=gpu, --bind=0.0.0.0, --health-port=8080, --metrics-port=9464]
          resources:
            requests: { cpu: 500m, memory: 2Gi }
            limits: { memory: 4Gi }
          envFrom:
            - configMapRef: { name: temper }
            - secretRef: { name: temper, optional: true }
          ports:
            - { name: health, containerPort: 8080 }
            - { name: metrics, containerPort: 9464 }
          startupProbe:
            httpGet: { path: /healthz, port: health }
            failureThreshold: 30
          livenessProbe:
            httpGet: { path: /healthz, port: health }
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            # A node with AppArmor applies the runtime's default profile. Naming it would keep the pod off other nodes.
            seccompProfile: { type: RuntimeDefault }
