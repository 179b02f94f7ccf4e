ARG BASE=python:3.13-slim

FROM ${BASE} AS build
WORKDIR /source
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_CONSTRAINT=/source/constraints.txt
# The dependencies come first, so that a change to the code does not install them again.
COPY pyproject.toml constraints.txt ./
RUN python -m venv /opt/agent \
    && python -c "import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; print(*project['dependencies'], sep='\n')" > needs.txt \
    && /opt/agent/bin/pip install --quiet -r needs.txt
COPY . .
RUN /opt/agent/bin/pip install --quiet --no-deps . \
    && /opt/agent/bin/pip uninstall --quiet --yes pip setuptools

FROM ${BASE}
ARG PACKAGES=""
RUN apt-get update -qq \
    && apt-get install -y -qq --no-install-recommends ca-certificates curl git make ${PACKAGES} \
    && rm -rf /var/lib/apt/lists/*
# Slim images leave out the standard library's bytecode, which only root could write later.
# Any user can make a home in /data, so that --user can match the owner of the workspace.
RUN python -m compileall -q -x 'site-packages|idlelib|lib2to3|/tests?/' \
        "$(python -c "import sysconfig; print(sysconfig.get_path('stdlib'))")" \
    && useradd --uid 1000 --home-dir /data --no-create-home agent \
    && install -d -m 1777 /data /workspace
COPY --from=build /opt/agent /opt/agent
# A home is private, so each user has one: a run with another --user still starts.
RUN printf '%s\n' '#!/bin/sh' 'export AGENT_REPL_HOME="${AGENT_REPL_HOME:-/data/home-$(id -u)}"' \
        'exec /opt/agent/bin/agent-repl "$@"' > /usr/local/bin/agent-repl \
    && chmod 755 /usr/local/bin/agent-repl
ENV HOME=/data USER=agent LANG=C.UTF-8 AGENT_REPL_IMAGE=1
USER 1000:1000
VOLUME ["/data", "/workspace"]
WORKDIR /workspace
ENTRYPOINT ["agent-repl"]
