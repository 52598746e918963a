#!/usr/bin/env bash
# Builds, runs and tests with Bazel 9 and no network, on stand-ins for the rule sets and on the
# packages of .venv. Arguments replace the test targets. BAZEL names the program.
set -euo pipefail
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
trap 'chmod -R u+w "$scratch"; rm -rf "$scratch"' EXIT
.venv/bin/python tests/bazel/stand_ins.py "$scratch/stand_ins"
echo 'build --experimental_convenience_symlinks=ignore' >>"$scratch/stand_ins/bazelrc"

offline() {
  command "${BAZEL:-bazel}" --batch --nohome_rc --bazelrc="$scratch/stand_ins/bazelrc" \
    --output_user_root="$scratch/output" "$@"
}

(($#)) || set -- //tests:test_bazel_files //tests:test_flags //tests:test_reverb_client
offline query //...
offline build //...
offline run //:distrl -- --version
offline run //distrl/bin:setup
offline run //distrl/bin:train -- --root_dir="$scratch/run" --env_name=Hopper-v5 \
  --num_iterations=2 --num_actors=1 --eval_episodes=1
test -s "$scratch/run/result.json"
# Not `test`: in conda-forge's 9.0.0, the wrapper that starts tests cannot find its libraries.
for target; do
  offline run "$target"
done
