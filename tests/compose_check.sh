#!/bin/bash
# Runs the compose deployment for real, kills parts of it, and compares it with `distrl train`.
#
# Usage, as root, after `make install`: tests/compose_check.sh [REVISION]
#
# Needs dockerd, docker, Compose, iptables, ip, debootstrap and curl, but no image registry. Its
# base image is Debian 12, whose Python 3.11 serves Reverb, with a copy of .venv's Python.
# Its Docker daemon is its own, in new namespaces, so the machine's is left alone.
#   COMPOSE  The Compose command. Default: docker compose.
#   CACHE    A folder that keeps the base system, wheels and image layers for the next check.
set -euo pipefail

REPOSITORY=$(realpath "$(dirname "$0")/..")
readonly REPOSITORY VENV=$REPOSITORY/.venv
readonly HOST_USER=4321 # Not the containers' user, which is the harder case.
readonly ROLES=(replay learner actor evaluator)
read -ra COMPOSE_COMMAND <<<"${COMPOSE:-docker compose}"

step() { echo "== $*"; }
fail() {
  echo "FAILED: $*" >&2
  exit 1
}
expect() { [[ $2 == "$3" ]] || fail "$1: expected '$3', found '$2'"; }
eventually() {
  local deadline=$((SECONDS + 240))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || fail "gave up waiting for: $*"
    sleep 0.2
  done
}

compose() { (cd "$CHECKOUT/docker" && "${COMPOSE_COMMAND[@]}" "$@"); }
up() { compose up --detach "$@" >>"$WORK/up.log" 2>&1 || fail "up $*"; }
containers() { compose ps --all --quiet "$@"; }
inspect() { docker inspect --format="{{$1}}" "${@:2}"; }
# shellcheck disable=SC2046
inspect_all() { inspect "$1" $(containers "${@:2}") | sort -u | xargs; }
as_host_user() { setpriv --reuid=$HOST_USER --regid=$HOST_USER --clear-groups "$@"; }
iterations() { wc -l <"$RUN/metrics.jsonl"; }
has_passed() { (($(iterations) > $1)); }
has_logged() { compose logs "$1" | grep -F "$2" >/dev/null; }
has_restarted() { [[ $(inspect .RestartCount "$1") != 0 ]]; }
has_ended() { [[ $(inspect_all .State.Status "${ROLES[@]}") == exited ]]; }
has_actors() {
  compose exec -T learner distrl status --replay_buffer_server_address=replay:8008 \
    --cluster_key=/key/cluster.key | grep -E "^Actors +$1, shards 8"
}
has_curves() {
  curl --fail --silent --noproxy '*' http://127.0.0.1:6006/data/plugin/scalars/tags |
    grep train_return
}

# Docker takes `docker kill` for a wish to stop the container, and would not restart it.
crash() {
  [[ ! -e $RUN/result.json ]] || fail "the run ended before $1 could be killed"
  local container
  container=$(containers "$1" | sed -n 1p)
  echo "Killing $1 at iteration $(iterations)."
  kill -KILL "$(inspect .State.Pid "$container")"
  eventually has_restarted "$container"
}

download() {
  step "Fetching a base system and wheels"
  if [[ ! -e $CACHE/base.tar ]]; then
    local prefix
    prefix=$("$VENV/bin/python" -c 'import sys; print(sys.base_prefix)')
    [[ $prefix != /usr ]] || fail ".venv needs a Python in a folder of its own, such as uv's"
    unshare --mount debootstrap --variant=minbase --include=python3.11,libpython3.11 \
      bookworm "$WORK/base" >"$WORK/debootstrap.log"
    cp -a "$prefix/." "$WORK/base/usr/local"
    tar -C "$WORK/base" --exclude='*.deb' -cf "$WORK/base.tar" .
    mv "$WORK/base.tar" "$CACHE/"
  fi
  local pins
  pins=$(cat "$CHECKOUT"/{requirements/python3.14.txt,distrl/replay/service/pins.toml} | sha256sum)
  if [[ $pins != "$(cat "$CACHE/pins" 2>/dev/null)" ]]; then
    PYTHON=$VENV/bin/python "$CHECKOUT/docker/download-wheels" -qq --find-links="$CACHE/wheels"
    rm -f "$CACHE"/wheels/*.whl
    cp "$CHECKOUT"/docker/wheels/*.whl "$CACHE/wheels/"
    echo "$pins" >"$CACHE/pins"
  else
    cp "$CACHE"/wheels/*.whl "$CHECKOUT/docker/wheels/"
  fi
}

start_docker() {
  step "Starting a private Docker daemon"
  mount -t tmpfs tmpfs /run # Hides the sockets of any other dockerd or containerd.
  ip link set lo up
  echo '{}' >"$WORK/daemon.json"
  unset DOCKER_CONTEXT DOCKER_TLS_VERIFY
  export DOCKER_HOST=unix:///run/compose-check.sock
  # The relative cgroup keeps the containers within whatever limits this script has.
  dockerd --host="$DOCKER_HOST" --data-root="$CACHE/docker" --config-file="$WORK/daemon.json" \
    --exec-opt=native.cgroupdriver=cgroupfs --cgroup-parent=distrl-check >"$WORK/dockerd.log" 2>&1 &
  DOCKERD=$!
  trap stop_docker EXIT
  eventually docker info
  docker image inspect distrl-base >/dev/null 2>&1 || docker import "$CACHE/base.tar" distrl-base
  echo DISTRL_BASE_IMAGE=distrl-base >"$CHECKOUT/docker/.env"
  docker image rm --no-prune distrl >/dev/null 2>&1 || true
}

stop_docker() {
  if (($?)); then
    tail -n 8 "$WORK"/*.log >&2
    compose ps --all >&2 || true
    compose logs --tail=25 >&2 || true
  fi
  compose down --volumes >/dev/null 2>&1 || true
  kill "$DOCKERD"
  wait "$DOCKERD"
}

check_start_and_scale() {
  step "One command builds and starts it, and another scales it"
  "$VENV/bin/distrl" keygen "$CHECKOUT/distrl/stray_key" >/dev/null # Must stay out of the image.
  echo "DISTRL_FLAGS=${FLAGS[*]}" >>"$CHECKOUT/docker/.env"
  up --scale actor=1
  eventually has_passed 0
  # Holds the run, so that it cannot end before the kills however slowly containers start.
  local first
  first=$(inspect_all .State.Pid actor)
  kill -STOP "$first"
  up --scale actor=3
  eventually has_actors 2
  kill -CONT "$first"
  eventually has_actors 3
}

check_isolation() {
  step "No service is root, the roles are process 1, and only TensorBoard is published"
  local container
  for container in $(containers "${ROLES[@]}" tensorboard); do
    expect "users" "$(docker top "$container" -o pid,uid | awk 'NR > 1 {print $2}' | sort -u)" 1000
  done
  for container in $(containers replay actor evaluator); do
    [[ $(docker exec "$container" readlink /proc/1/exe) == */python3.14 ]] ||
      fail "a role is not process 1"
  done
  expect "published ports" "$(docker ps --format='{{.Ports}}' | xargs)" "127.0.0.1:6006->6006/tcp"
  expect "listeners" "$(ss -Hltn | awk '{print $4}')" 127.0.0.1:6006
}

check_kills() {
  step "Killed containers restart, and the run ends as an undisturbed one does"
  local role
  for role in actor learner replay; do
    crash $role
    eventually has_passed $(($(iterations) + 5))
  done
  eventually has_ended
  expect "exit statuses" "$(inspect_all .State.ExitCode "${ROLES[@]}")" 0
  has_logged learner "Resuming at" || fail "the learner did not resume from a checkpoint"
  (cd "$CHECKOUT" && "$VENV/bin/python" -m distrl train --root_dir="$WORK/reference" \
    --flagfile=docker/ppo.flags "${FLAGS[@]}" >"$WORK/reference.log" 2>&1)
  "$VENV/bin/python" "$CHECKOUT/tests/compose/results.py" "$RUN" "$WORK/reference"
  eventually has_curves
}

read_key() { compose run --rm --no-deps -T --entrypoint=cat replay /key/cluster.key 2>/dev/null; }

check_key() {
  step "The keys are in neither the image nor the results"
  read_key >"$WORK/cluster.key"
  grep -h -A1 'BEGIN PRIVATE KEY' "$WORK/cluster.key" "$CHECKOUT/distrl/stray_key" |
    grep -v -e '^-' >"$WORK/secrets"
  expect "keys to look for" "$(wc -l <"$WORK/secrets")" 2
  expect "in the layers" "$(docker save distrl | grep -acFf "$WORK/secrets")" 0
  expect "in the results" "$(grep -rlFf "$WORK/secrets" "$CHECKOUT/runs")" ""
  expect "in the logs" "$(compose logs | grep -cFf "$WORK/secrets")" 0
  expect "the image's user" "$(docker run --rm --entrypoint=id distrl -u)" 1000
}

check_finished_run() {
  step "A second up on the finished run ends by itself"
  cp "$RUN/result.json" "$WORK/"
  up --scale actor=3
  eventually has_logged learner "Already finished"
  eventually has_ended
  expect "exit statuses" "$(inspect_all .State.ExitCode "${ROLES[@]}")" 0
  cmp "$RUN/result.json" "$WORK/result.json"
  read_key | cmp - "$WORK/cluster.key"
}

check_mistake() {
  step "A wrong flag ends every training service"
  DISTRL_RUN=mistake DISTRL_FLAGS=--env_nam=Hopper-v5 up
  eventually has_ended
  expect "the learner's exit status" "$(inspect_all .State.ExitCode learner)" 2
  expect "errors" "$(compose logs learner | grep -c 'Did you mean --env_name')" 1
}

check_own_environment() {
  step "Another user id trains on an environment from a module in docker/"
  cat >"$CHECKOUT/docker/my_envs.py" <<'PYTHON'
import gymnasium

gymnasium.register("Mine-v0", "gymnasium.envs.classic_control:PendulumEnv", max_episode_steps=50)
PYTHON
  DISTRL_UID=$HOST_USER DISTRL_RUN=own DISTRL_ACTORS=1 \
    DISTRL_FLAGS="--env_name=my_envs:Mine-v0 --total_env_steps=4096" up
  eventually has_ended
  expect "the result's owner" "$(stat --format=%u "$CHECKOUT/runs/own/result.json")" $HOST_USER
}

check_image_alone() {
  step "The image trains by itself as any user, read-only and with no network"
  docker run --rm --user=$HOST_USER:$HOST_USER --network=none --read-only --tmpfs=/tmp:exec \
    --volume="$CHECKOUT/runs:/runs" distrl train --root_dir=/runs/alone --env_name=Hopper-v5 \
    --num_iterations=2 --num_actors=1 --eval_episodes=1 >"$WORK/alone.log" 2>&1
  [[ -s $CHECKOUT/runs/alone/result.json ]] || fail "the run left no result"
}

check_host_folder() {
  step "The host user can read and delete the results"
  as_host_user tar -C "$CHECKOUT" -c runs | wc -c >/dev/null
  as_host_user rm -r "$CHECKOUT/runs"
}

if [[ ${1:-} == --in-namespaces ]]; then
  RUN=$CHECKOUT/runs/compose
  FLAGS=(--total_env_steps=1500000 --checkpoint_interval_secs=2 --eval_episodes=2)
  start_docker
  check_start_and_scale
  check_isolation
  check_kills
  check_key
  check_finished_run
  check_mistake
  check_own_environment
  check_image_alone
  check_host_folder
  exit
fi

((EUID == 0)) || fail "this needs root, to start a Docker daemon"
for tool in dockerd docker iptables ip ss debootstrap curl "$VENV/bin/distrl"; do
  command -v "$tool" >/dev/null || fail "$tool is not installed"
done
"${COMPOSE_COMMAND[@]}" version >/dev/null || fail "set COMPOSE to the Compose command"
unset "${!DISTRL_@}"

WORK=$(mktemp --directory)
trap 'rm -rf --one-file-system "$WORK"' EXIT
export WORK CHECKOUT=$WORK/checkout CACHE=${CACHE:-$WORK/cache}
mkdir -p "$CHECKOUT" "$CACHE/wheels"
CACHE=$(realpath "$CACHE")
chmod 755 "$WORK"
git -C "$REPOSITORY" archive "${1:-HEAD}" | tar -C "$CHECKOUT" -x
download
chown -R $HOST_USER:$HOST_USER "$CHECKOUT"
unshare --net --mount "$0" --in-namespaces
echo "Passed in $SECONDS s."
