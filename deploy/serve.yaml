# attendant cluster serve deploy deploy/serve.yaml
# Beyond loopback, the nodes need ATTENDANT_API_KEYS.
proxy_location: EveryNode
http_options: {host: 0.0.0.0, port: 8000}
applications:
  - name: attendant
    import_path: attendant.service.app:build
    args:
      store: /mnt/shared/attendant # A folder that all nodes mount, or s3://bucket/prefix.
      deployment: {min_replicas: 2}
      models:
        t5-small:
          source: google-t5/t5-small
          deployment: {num_cpus: 2, max_replicas: 4}
        smollm2-135m-instruct:
          source: HuggingFaceTB/SmolLM2-135M-Instruct
          deployment: {num_cpus: 2, min_replicas: 0, max_replicas: 2}
