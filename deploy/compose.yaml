# One host, for the profile `service`. Vault and S3 are yours: they must outlive this host. See docs/deployment.md.
name: memwarden

x-memwarden: &memwarden
  image: memwarden:0.1.0
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes:
    - ${POLICY_DIR:?}:/srv/project/.uai:ro
    - ${TRUSTED_KEYS_DIR:?}:/etc/memwarden/trusted-keys:ro
    - home:/var/lib/memwarden
    - socket:/var/run/postgresql
    - scratch:/tmp  # a backup and a drill each need room for a copy of the store
  secrets:
    - vault-token
    - vault-ca
    - {source: tls-cert, target: /etc/memwarden/tls/tls.crt}
    - {source: tls-key, target: /etc/memwarden/tls/tls.key}
  environment:
    MEMWARDEN_TRUSTED_KEYS: /etc/memwarden/trusted-keys
    MEMWARDEN_DATABASE_URL: postgresql://memwarden:${DATABASE_PASSWORD:?}@/memwarden?host=/var/run/postgresql
    MEMWARDEN_ENVIRONMENT: ${MEMWARDEN_ENVIRONMENT:?}
    MEMWARDEN_VAULT_ADDR: ${MEMWARDEN_VAULT_ADDR:?}
    MEMWARDEN_VAULT_TOKEN_FILE: /run/secrets/vault-token
    MEMWARDEN_VAULT_CACERT: /run/secrets/vault-ca
    MEMWARDEN_S3_ENDPOINT: ${MEMWARDEN_S3_ENDPOINT:?}
    AWS_DEFAULT_REGION: ${AWS_DEFAULT_REGION:?}
    AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?}
    AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?}
    MEMWARDEN_ARCHIVE_DIR: ${MEMWARDEN_ARCHIVE_DIR:?}
    MEMWARDEN_BACKUP_DIR: ${MEMWARDEN_BACKUP_DIR:?}
    MEMWARDEN_KEYRING_DIR: ${MEMWARDEN_KEYRING_DIR:?}
    MEMWARDEN_ALERT_WEBHOOK_URL: ${MEMWARDEN_ALERT_WEBHOOK_URL:-}
  logging: &rotated
    driver: local
    options: {max-size: 20m, max-file: "5"}

services:
  verify:
    <<: *memwarden
    command: [verify]
    network_mode: none

  # Once, by hand: a start that made a store whenever it found none would hide the loss of one.
  init:
    <<: *memwarden
    command: [init]
    profiles: [setup]
    depends_on: &ready
      verify: {condition: service_completed_successfully}
      postgres: {condition: service_healthy}

  memwarden:
    <<: *memwarden
    build: {context: .., dockerfile: deploy/Dockerfile}
    command:
      - serve
      - --host=0.0.0.0
      - --port=8443
      - --tls-cert=/etc/memwarden/tls/tls.crt
      - --tls-key=/etc/memwarden/tls/tls.key
      - --workers=${WORKERS:-1}
    depends_on: *ready
    ports: ["127.0.0.1:8443:8443"]
    healthcheck:
      # It asks its own container and sends no secret, so the certificate is not checked
      test:
        - CMD
        - python
        - -c
        - >-
          import http.client, ssl, sys;
          own = http.client.HTTPSConnection("127.0.0.1", 8443, context=ssl._create_unverified_context());
          own.request("GET", "/servingz");
          sys.exit(own.getresponse().status != 200)
      interval: 10s
      timeout: 10s
      start_period: 3m
    restart: unless-stopped
    stop_grace_period: 45s

  postgres:
    image: postgres:18
    network_mode: none  # it is reached through its socket, so nothing travels in the clear
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
      POSTGRES_INITDB_ARGS: --auth-local=scram-sha-256
      DATABASE_PASSWORD: ${DATABASE_PASSWORD:?}
    volumes:
      - database:/var/lib/postgresql
      - socket:/var/run/postgresql
      - ./postgres.sql:/docker-entrypoint-initdb.d/memwarden.sql:ro
    healthcheck:
      # Over TCP, which the server that runs the first set-up does not answer
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 5s
      retries: 24
    restart: unless-stopped
    logging: *rotated

  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [monitoring]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - metrics:/prometheus
    secrets: [metrics-token, ca]
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped
    logging: *rotated

volumes: {database: {}, socket: {}, home: {}, scratch: {}, metrics: {}}

secrets:
  tls-cert: {file: "${SECRETS_DIR:?}/tls.crt"}
  tls-key: {file: "${SECRETS_DIR:?}/tls.key"}
  ca: {file: "${SECRETS_DIR:?}/ca.crt"}
  vault-token: {file: "${SECRETS_DIR:?}/vault-token"}
  vault-ca: {file: "${SECRETS_DIR:?}/vault-ca.crt"}
  metrics-token: {file: "${SECRETS_DIR:?}/metrics-token"}
