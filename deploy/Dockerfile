# docker build -f deploy/Dockerfile -t attendant:cpu .
# Not the slim image: this one has the C compiler for the kernels.
FROM python:3.11 AS build
ARG PIP_EXTRA_INDEX_URL
ARG TORCH_INDEX_URL
COPY . /source
WORKDIR /source
RUN python -m venv /opt/attendant \
    && PIP_NO_CACHE_DIR=1 deploy/install-cpu-torch /opt/attendant/bin/pip \
    && /opt/attendant/bin/pip install --no-cache-dir --constraint constraints.txt '.[media]'

FROM python:3.11-slim
RUN useradd --uid 1000 --create-home attendant \
    && echo '{}' > /home/attendant/ray_bootstrap_config.yaml \
    && install --directory --owner attendant /data
COPY --from=build /opt/attendant /opt/attendant
# With that file, these keep Ray quiet even where it is started without `attendant cluster`.
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled:// RAY_AUTH_MODE=token
ENV PATH=/opt/attendant/bin:$PATH ATTENDANT_HOME=/data HF_HOME=/data/huggingface
USER 1000
WORKDIR /home/attendant
EXPOSE 8000
HEALTHCHECK --start-period=10m CMD ["python", "-c", "import httpx; httpx.get('http://127.0.0.1:8000/health/ready', trust_env=False).raise_for_status()"]
ENTRYPOINT ["attendant"]
CMD ["serve", "--host", "0.0.0.0"]
