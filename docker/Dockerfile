# Build from the root of the checkout: docker build -f docker/Dockerfile -t andon .
FROM node:26-trixie-slim AS build
WORKDIR /opt/andon
COPY . .
RUN npm ci && npm prune --omit=dev --ignore-scripts
RUN npm pack --ignore-scripts --silent && tar -xzf andon-*.tgz && mv node_modules package/

FROM node:26-trixie-slim
COPY --from=build /opt/andon/package /opt/andon
RUN useradd --uid 1001 --user-group --create-home andon
RUN chmod +x /opt/andon/dist/command/andon.js && ln -s /opt/andon/dist/command/andon.js /usr/local/bin/andon
RUN mkdir -p /app/output && chown 1001:1001 /app/output && cp -r /opt/andon/defaults/config /opt/andon/defaults/prompts /app/

# These are AQH's, so that the image can take the place of its image.
ENV HOST=0.0.0.0 \
    PORT=5002 \
    USE_CASE_CONFIGS_DIR=/app/config \
    USE_CASE_PROMPTS_DIR=/app/prompts \
    OUTPUT_DIR=/app/output \
    MQTT_HOST=mqtt-broker \
    STORAGE_SERVICE_URL=http://host.docker.internal:5001 \
    LLM_BASE_URL=http://aqh-ovms:8010/v3

USER 1001:1001
WORKDIR /app
VOLUME /app/output
EXPOSE 5002
HEALTHCHECK --interval=15s --timeout=10s --start-period=30s \
    CMD ["node", "-e", "require(process.env.TLS_CERT_FILE ? 'https' : 'http').get({ host: '127.0.0.1', port: process.env.PORT, path: '/health', rejectUnauthorized: false }, ({ statusCode }) => process.exit(statusCode === 200 ? 0 : 1))"]
CMD ["andon", "serve"]
