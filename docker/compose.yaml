# A whole cluster on one machine: `docker compose up --scale actor=4`. See docs/docker.md.
name: distrl

x-runs: &runs ${DISTRL_RUNS:-../runs}:/runs
x-work: &work .:/work:ro # The flagfile, and modules with environments of your own.
x-key: &key key:/key:ro
x-state: &state state:/state:ro

x-service: &service
  image: distrl
  pull_policy: never # The image is built locally. A registry's "distrl" would be someone else's.
  user: ${DISTRL_UID:-1000}:${DISTRL_UID:-1000}
  cap_drop: [ALL]
  security_opt: ["no-new-privileges=true"]
  read_only: true
  tmpfs: ["/tmp:exec"]
  restart: on-failure:8
  depends_on:
    setup:
      condition: service_completed_successfully

x-role: &role
  <<: *service
  entrypoint: [compose-role]
  volumes: [*runs, *work, *key, *state]

services:
  setup:
    image: distrl
    pull_policy: never
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args:
        BASE_IMAGE: ${DISTRL_BASE_IMAGE:-python:3.14-slim}
    user: "0:0"
    network_mode: none
    entrypoint: [compose-setup]
    command: ["${DISTRL_UID:-1000}", "/runs/${DISTRL_RUN:-compose}", "${DISTRL_FLAGFILE:-ppo.flags}"]
    volumes: [*runs, *work, "key:/key", "state:/state"]

  replay:
    <<: *role
    command:
      - replay
      - --cluster_key=/key/cluster.key
      - --root_dir=/runs/${DISTRL_RUN:-compose}

  learner:
    <<: *role
    # One string, so that DISTRL_FLAGS is split into words.
    command: >-
      learner
      "--flagfile=${DISTRL_FLAGFILE:-ppo.flags}"
      ${DISTRL_FLAGS:-}
      --replay_buffer_server_address=replay:8008
      --cluster_key=/key/cluster.key
      "--root_dir=/runs/${DISTRL_RUN:-compose}"
    volumes: [*runs, *work, *key, "state:/state"]

  actor:
    <<: *role
    command:
      - actor
      - --replay_buffer_server_address=replay:8008
      - --cluster_key=/key/cluster.key
      - --root_dir=/runs/${DISTRL_RUN:-compose}
    deploy:
      replicas: ${DISTRL_ACTORS:-2}

  evaluator:
    <<: *role
    command:
      - evaluator
      - --replay_buffer_server_address=replay:8008
      - --cluster_key=/key/cluster.key
      - --root_dir=/runs/${DISTRL_RUN:-compose}

  tensorboard:
    <<: *service
    entrypoint: [tensorboard]
    command: [--logdir=/runs, --host=0.0.0.0, --port=6006, --load_fast=false]
    volumes: ["${DISTRL_RUNS:-../runs}:/runs:ro"]
    ports: ["127.0.0.1:${DISTRL_TENSORBOARD_PORT:-6006}:6006"]
    networks: [tensorboard]

networks:
  tensorboard:

volumes:
  key:
  state:
