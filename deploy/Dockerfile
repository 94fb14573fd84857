# From the repository's root: docker build --file deploy/Dockerfile --tag REGISTRY/gapwatch .
FROM python:3.12-slim
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -r /var/lib/apt/lists/*
RUN pip install --no-cache-dir torch --index-url https://download.pytorch.org/whl/cpu
COPY pyproject.toml README.md LICENSE /gapwatch/
COPY src /gapwatch/src
RUN pip install --no-cache-dir '/gapwatch[autoscale]'
USER 65532
ENTRYPOINT ["gapwatch"]
