# One image for the head and the workers. PyTorch's wheels bring CUDA, and the host brings the driver: 580 or later.
#   docker build --file infra/Dockerfile --tag xf2t .
FROM python:3.14-slim-trixie

# g++ is for Triton and torch.compile, ssh and rsync for Ray's launcher, and wget for KubeRay's probes.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/xf2t
COPY constraints.txt pyproject.toml README.md ./
COPY xf2t xf2t
RUN pip install --no-cache-dir --constraint constraints.txt . && rm -rf build xf2t xf2t.egg-info
COPY jobs jobs
COPY tune_spaces tune_spaces

# The launcher mounts the token as the host's first user, who alone can read it.
RUN useradd --create-home --uid 1000 ray && install -d -o ray -g ray -m 700 /home/ray/.ray
USER 1000
ENV HOME=/home/ray RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
