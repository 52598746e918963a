# One image for every role: `docker run distrl actor ...`. Build it from the repository's root.

# Any Debian-like image whose python3 is 3.11, with venv.
ARG BASE_IMAGE=python:3.11-slim

# A stage of its own keeps the wheels out of the image.
FROM ${BASE_IMAGE} AS dependencies
COPY requirements/python3.11.txt /requirements.txt
COPY docker/wheels /wheels
# With wheels in docker/wheels, nothing is downloaded.
RUN set -e; \
    if ls /wheels/*.whl >/dev/null 2>&1; then export PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels; fi; \
    python3 -m venv /opt/distrl; \
    /opt/distrl/bin/pip install --no-cache-dir --compile --no-deps --requirement=/requirements.txt

# Likewise for the sources: the image gets what setup.py installs, and no file that lay beside it.
FROM dependencies AS package
COPY setup.py pyproject.toml README.md docker/compose-role docker/compose-setup /source/
COPY distrl /source/distrl
RUN /opt/distrl/bin/pip install --no-cache-dir --compile --no-deps --no-index \
        --no-build-isolation --root=/package /source \
    && install /source/compose-role /source/compose-setup /package/opt/distrl/bin/

FROM ${BASE_IMAGE}
# Slim images come without the standard library's bytecode, and only root could write it later.
RUN python3 -m compileall -q -x '/(tests?|site-packages)/' \
        "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
    && useradd --uid=1000 --non-unique --home-dir=/tmp --no-create-home distrl \
    && install --directory --owner=distrl /runs /work
COPY --from=dependencies /opt/distrl /opt/distrl
COPY --from=package /package/opt/distrl /opt/distrl
ENV PATH=/opt/distrl/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1

USER 1000:1000
WORKDIR /work
ENTRYPOINT ["distrl"]
CMD ["--help"]
