# kubectl apply -f deploy/kuberay/gpu.yaml
# First make the secret `attendant` and name your image and bucket, as docs/deployment.md says.
# It needs KubeRay 1.7 or later, with the feature gate GCSFaultToleranceEmbeddedStorage.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: attendant
spec:
  excludeHeadPodFromServeSvc: true
  # A replaced cluster lives on for longer than limits.deadline_s. By default it would be 60 s.
  rayClusterDeletionDelaySeconds: 180
  # A change here rolls out within the cluster. A change below starts a new cluster beside it.
  serveConfigV2: |
    proxy_location: EveryNode
    http_options: {host: 0.0.0.0, port: 8000}
    applications:
      - name: attendant
        import_path: attendant.service.app:build
        args:
          store: s3://your-bucket/attendant
          limits: {deadline_s: 120}
          deployment: {num_cpus: 1, min_replicas: 2, max_replicas: 6, target_load: 256}
          models:
            t5-small:
              source: google-t5/t5-small
              deployment: {num_gpus: 0.5, min_replicas: 2, max_replicas: 8, target_load: 96}
            smollm2-135m-instruct:
              source: HuggingFaceTB/SmolLM2-135M-Instruct
              context: 2048
              deployment: {num_gpus: 0.5, min_replicas: 0, max_replicas: 8, target_load: 48}
            citations:
              source: example:citations
  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      args: [exec attendant cluster $KUBERAY_GEN_AUTOSCALER_START_CMD]
      securityContext: &confined
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
    # The workers serve on while a lost head is replaced. KubeRay makes a volume for its state.
    gcsFaultToleranceOptions: {backend: rocksdb, storage: {size: 1Gi}}
    headGroupSpec:
      rayStartParams: {num-cpus: "0", dashboard-host: 0.0.0.0}
      template:
        metadata: &metadata
          annotations: {ray.io/overwrite-container-cmd: "true"}
        spec:
          securityContext: &user
            runAsNonRoot: true
            runAsUser: 1000
            fsGroup: 1000
            seccompProfile: {type: RuntimeDefault}
          volumes: &volumes
            - {name: data, emptyDir: {}}
            - {name: secret, secret: {secretName: attendant}}
          containers:
            - name: ray
              image: &image attendant:cuda
              command: &command
                - bash
                - -c
                - ulimit -n 65536; eval "exec attendant cluster $KUBERAY_GEN_RAY_START_CMD"
              envFrom: &secrets [{secretRef: {name: attendant}}]
              # A variable keeps the value that it had at the pod's start. A file follows the secret.
              env:
                - &api-keys {name: ATTENDANT_API_KEYS_FILE, value: /secret/ATTENDANT_API_KEYS}
                - &metrics-key {name: ATTENDANT_METRICS_KEY_FILE, value: /secret/ATTENDANT_METRICS_KEY}
              volumeMounts: &mounts
                - {name: data, mountPath: /data}
                - {name: secret, mountPath: /secret, readOnly: true}
              securityContext: *confined
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
              # Models are exported here, which takes three times their weights in fp32.
              resources:
                limits: {cpu: "2", memory: 8Gi}
              readinessProbe:
                httpGet: {path: /api/gcs_healthz, port: 8265}
                timeoutSeconds: 5
              startupProbe: &starts
                httpGet: &raylet {path: /api/local_raylet_healthz, port: 52365}
                periodSeconds: 5
                failureThreshold: 60
              livenessProbe: &lives
                httpGet: *raylet
                timeoutSeconds: 5
                failureThreshold: 6
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 8
        rayStartParams: {}
        template:
          metadata: *metadata
          spec:
            securityContext: *user
            volumes: *volumes
            terminationGracePeriodSeconds: 190
            containers:
              - name: ray
                image: *image
                command: *command
                envFrom: *secrets
                env:
                  - *api-keys
                  - *metrics-key
                  # At SIGTERM: time to start replicas elsewhere, and for the longest request.
                  - {name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: "180"}
                volumeMounts: *mounts
                securityContext: *confined
                ports: [{name: serve, containerPort: 8000}]
                resources:
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
                # Serve runs its proxy on nodes that have replicas. Only those get traffic.
                readinessProbe:
                  httpGet: {path: /-/healthz, port: 8000}
                  periodSeconds: 2
                  failureThreshold: 1
                startupProbe: *starts
                livenessProbe: *lives
