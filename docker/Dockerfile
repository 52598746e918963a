# One image for every role: `docker run distrl actor ...`. Build it from the repository's root.

# Any Debian-like image whose python3 is 3.14, with venv.
ARG BASE_IMAGE=python:3.14-slim

# A stage of its own keeps the wheels out of the image.
FROM ${BASE_IMAGE} AS dependencies
COPY requirements/python3.14.txt /requirements.txt
COPY docker/wheels /wheels
# If docker/wheels has wheels, nothing is downloaded. The lock file lists every package, and
# --no-deps keeps TF-Agents' own pins out. uv installs the packages much faster than pip does.
RUN set -e; \
    if ls /wheels/*.whl >/dev/null 2>&1; then offline="--no-index --find-links=/wheels"; fi; \
    python3 -m venv /opt/distrl; \
    /opt/distrl/bin/pip install --no-cache-dir $offline --constraint=/requirements.txt uv; \
    /opt/distrl/bin/uv pip install --no-cache $offline --python=/opt/distrl --compile-bytecode \
        --no-deps --requirement=/requirements.txt

# This stage keeps the source tree out of the image, which gets only what setup.py installs.
FROM dependencies AS package
COPY setup.py pyproject.toml README.md docker/compose-role docker/compose-setup /source/
COPY distrl /source/distrl
RUN /opt/distrl/bin/pip install --no-cache-dir --compile --no-deps --no-index \
        --no-build-isolation --root=/package /source \
    && install /source/compose-role /source/compose-setup /package/opt/distrl/bin/

# Builds the replay service. uv downloads Python 3.11 for it if the base image has none.
FROM package AS service
RUN set -e; \
    if ls /wheels/*.whl >/dev/null 2>&1; then export UV_OFFLINE=1 UV_FIND_LINKS=/wheels; fi; \
    cp -a /package/opt/distrl /opt/; \
    XDG_CACHE_HOME=/opt/cache UV_PYTHON_INSTALL_DIR=/opt/cache/python UV_CACHE_DIR=/tmp/uv \
        /opt/distrl/bin/distrl setup; \
    chmod -R a+rX /opt/cache

FROM ${BASE_IMAGE}
# Slim images come without the standard library's bytecode, and only root could write it later.
RUN python3 -m compileall -q -x '/(tests?|site-packages)/' \
        "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
    && useradd --uid=1000 --non-unique --home-dir=/tmp --no-create-home distrl \
    && install --directory --owner=distrl /runs /work
COPY --from=dependencies /opt/distrl /opt/distrl
COPY --from=service /opt/cache /opt/cache
COPY --from=package /package/opt/distrl /opt/distrl
# distrl looks for the replay service in XDG_CACHE_HOME. That folder is read-only, so Matplotlib
# gets a cache folder of its own.
ENV PATH=/opt/distrl/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1 \
    XDG_CACHE_HOME=/opt/cache MPLCONFIGDIR=/tmp/matplotlib

USER 1000:1000
WORKDIR /work
ENTRYPOINT ["distrl"]
CMD ["--help"]
