FROM python:3.15-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/token-server \
    && /opt/token-server/bin/pip install --no-cache-dir --constraint constraints.txt '.[all]'

FROM python:3.15-slim
RUN useradd --uid 10001 --no-create-home token-server \
    && install --directory --owner token-server /var/lib/token-server
COPY --from=build /opt/token-server /opt/token-server
ENV PATH=/opt/token-server/bin:$PATH \
    TOKEN_SERVER_HOST=0.0.0.0 \
    TOKEN_SERVER_STATE_DIR=/var/lib/token-server
USER 10001
VOLUME /var/lib/token-server
EXPOSE 18730 18731 18732
HEALTHCHECK --interval=5s --timeout=3s --start-period=10s CMD ["python", "-c", \
    "import http.client, os, sys; c = http.client.HTTPConnection('127.0.0.1', int(os.environ.get('TOKEN_SERVER_ADMIN_PORT', 18732))); c.request('GET', '/readyz'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["token-server"]
CMD ["serve"]
