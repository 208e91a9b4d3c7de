# CPU:  docker build -t streamalign .
# CUDA: docker build -t streamalign:cuda --build-arg TORCH_INDEX=https://pypi.org/simple .
FROM python:3.11-slim-bookworm AS build
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PIP_NO_CACHE_DIR=1 HF_HOME=/opt/streamalign/models
RUN python -m venv /opt/streamalign
RUN /opt/streamalign/bin/pip install --index-url "$TORCH_INDEX" torch torchvision
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY core core
COPY prep prep
COPY server server
COPY clients clients
COPY cli cli
RUN /opt/streamalign/bin/pip install .
# The default backbone goes into the image, so that a container starts with no network.
RUN /opt/streamalign/bin/python -c "import streamalign; streamalign.Bundle.default()"

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --create-home streamalign && install -d -o streamalign /data
COPY --from=build --chown=10001 /opt/streamalign /opt/streamalign
ENV PATH=/opt/streamalign/bin:$PATH HF_HOME=/opt/streamalign/models
ENV STREAMALIGN_HOST=0.0.0.0 STREAMALIGN_PORT=8000 STREAMALIGN_DATA_DIR=/data
USER 10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=120s CMD python -c "import os, urllib.request; urllib.request.urlopen('http://127.0.0.1:' + os.environ['STREAMALIGN_PORT'] + '/readyz', timeout=5)"
ENTRYPOINT ["streamalign"]
CMD ["serve"]
