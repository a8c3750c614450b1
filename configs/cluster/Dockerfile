# The image of every node. From the repository's root: docker build -f configs/cluster/Dockerfile -t curation .
FROM rayproject/ray:2.61.0-py311-gpu
# Without the empty address, a head node reports once that its reporting is off.
ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL="" DVC_NO_ANALYTICS=1
COPY --chown=ray README.md LICENSE pyproject.toml constraints.txt dvc.yaml /tmp/curation/
COPY --chown=ray configs /tmp/curation/configs
COPY --chown=ray curation /tmp/curation/curation
RUN pip install --no-cache-dir --constraint /tmp/curation/constraints.txt '/tmp/curation[cpu,s3]'
