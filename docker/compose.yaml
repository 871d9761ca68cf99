# docs/operations.md explains this file.
name: andon

x-host: &host
  build:
    context: ..
    dockerfile: docker/Dockerfile
  environment:
    API_TOKEN: ${API_TOKEN:-}
    API_AUTH: ${API_AUTH:-auto}
    STORAGE_SERVICE_URL: ${STORAGE_SERVICE_URL:-http://host.docker.internal:5001}
    LLM_MODE: ${LLM_MODE:-fallback}
    LLM_MODEL_NAME: &model ${LLM_MODEL_NAME:-OpenVINO/Qwen3-4B-int4-ov}
    LLM_EXTRA_BODY: '{"chat_template_kwargs":{"enable_thinking":false}}'
    DATABASE_URL: ${POSTGRES_PASSWORD:+postgres://andon@postgres/andon}
    PGPASSWORD: ${POSTGRES_PASSWORD:-}
  env_file:
    - path: andon.env
      required: false
  volumes:
    - ${USE_CASE_CONFIGS_DIR:-../defaults/config}:/app/config:ro
    - ${USE_CASE_PROMPTS_DIR:-../defaults/prompts}:/app/prompts:ro
    - output:/app/output
  extra_hosts:
    - host.docker.internal:host-gateway
  depends_on:
    mqtt-broker:
      condition: service_started
    postgres:
      condition: service_healthy
      required: false
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ['no-new-privileges:true']

services:
  andon:
    <<: *host
    ports: ['${AGENT_PORT:-5002}:5002']

  mqtt-broker:
    image: eclipse-mosquitto:2
    volumes:
      - ./mosquitto.conf:/mosquitto/config/mosquitto.conf:ro
      - broker:/mosquitto/data
    restart: unless-stopped

  model-download:
    profiles: [llm]
    image: &ovms openvino/model_server:${OVMS_TAG:-2026.2.1-gpu}
    # A new volume belongs to root.
    user: root
    command:
      - --pull
      - --source_model
      - *model
      - --model_repository_path=/models
      - --task=text_generation
      - --tool_parser=${LLM_TOOL_PARSER:-hermes3}
      - --target_device=CPU
    volumes: ['models:/models']

  aqh-ovms:
    profiles: [llm]
    image: *ovms
    command:
      - --rest_port=8010
      - --model_name
      - *model
      - --model_path=/models/${LLM_MODEL_NAME:-OpenVINO/Qwen3-4B-int4-ov}
    volumes: ['models:/models:ro']
    depends_on:
      model-download:
        condition: service_completed_successfully
    restart: unless-stopped

  andon-peer:
    <<: *host
    profiles: [cluster]
    deploy:
      replicas: 2
    ports: ['5003-5004:5002']

  postgres:
    profiles: [cluster]
    image: postgres:17
    environment:
      POSTGRES_USER: andon
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-}
    volumes: ['database:/var/lib/postgresql/data']
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=andon]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  output:
  broker:
  models:
  database:
