# Three nodes. Make the files in ./secrets first: see docs/deployment.md.
x-environment: &environment
  RAFTSTORE_PEERS: n1:9001,n2:9001,n3:9001
  # The ports below are open to this host alone. For any other, put a proxy with TLS in front.
  RAFTSTORE_PLAIN_HTTP: "true"
  RAFTSTORE_SECRET_FILE: /run/secrets/secret
  RAFTSTORE_INIT_TOKEN_FILE: /run/secrets/token
  RAFTSTORE_INIT_PASSWORD_FILE: /run/secrets/password
  # For commands, as in: docker compose exec n1 raftstore status
  RAFTSTORE_URL: http://n1:8001,http://n2:8001,http://n3:8001
  RAFTSTORE_TOKEN_FILE: /run/secrets/token

x-node: &node
  build: {context: .., dockerfile: deploy/Dockerfile}
  init: true
  restart: unless-stopped
  stop_grace_period: 20s
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  secrets: [secret, token, password]
  healthcheck:
    test: [CMD, python, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1:8001'); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]
    interval: 5s
    start_period: 60s

services:
  n1:
    <<: *node
    environment: {<<: *environment, RAFTSTORE_NAME: n1}
    ports: ["127.0.0.1:8001:8001"]
    volumes: ["n1:/var/lib/raftstore"]
  n2:
    <<: *node
    environment: {<<: *environment, RAFTSTORE_NAME: n2}
    ports: ["127.0.0.1:8002:8001"]
    volumes: ["n2:/var/lib/raftstore"]
  n3:
    <<: *node
    environment: {<<: *environment, RAFTSTORE_NAME: n3}
    ports: ["127.0.0.1:8003:8001"]
    volumes: ["n3:/var/lib/raftstore"]

volumes:
  n1:
  n2:
  n3:

secrets:
  secret: {file: ./secrets/secret}
  token: {file: ./secrets/token}
  password: {file: ./secrets/password}
