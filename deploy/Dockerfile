# From the root of the repository: docker build -f deploy/Dockerfile -t IMAGE .
ARG PYTHON_VERSION=3.14

FROM python:${PYTHON_VERSION}-slim AS build
WORKDIR /source
COPY LICENSE README.md pyproject.toml deploy/constraints.txt ./
COPY givdist givdist
COPY deploy/image /opt/givdist/image
# Bokeh draws Dask's dashboard. Bytecode is written now, as the root is read-only later.
RUN python -m venv --without-pip /opt/givdist \
    && python -m pip --python /opt/givdist/bin/python install --no-cache-dir --no-compile \
        --constraint constraints.txt ".[s3]" bokeh \
    && find /opt/givdist/lib -type d -name tests -prune -exec rm -r {} + \
    && python -m compileall -q -j 0 --invalidation-mode unchecked-hash /opt/givdist/lib
RUN /opt/givdist/bin/python /opt/givdist/image/precompile.py

FROM python:${PYTHON_VERSION}-slim
COPY --from=build /opt/givdist /opt/givdist
ENV PATH=/opt/givdist/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1
WORKDIR /tmp
USER 10001:10001
ENTRYPOINT ["python", "/opt/givdist/image/start.py"]
CMD ["givdist", "--help"]
