# attendant serve --config deploy/attendant.yaml
port: 8000
limits:
  deadline_s: 60
models:
  # The first model that serves a pair answers it, unless a request names another.
  t5-base:
    source: google-t5/t5-base
    cache_mb: 2048
  t5-small:
    source: google-t5/t5-small
    languages: [en-de]
