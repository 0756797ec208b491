# shellcheck shell=bash
# Sourced by the scripts beside it: moves to the project's root, and installs what is missing.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

say() { printf '\n== %s\n' "$*" >&2; }

# Where that is impossible the caller goes on, since the programs may have come another way.
install_system_packages() {
  local package missing=() as_root=()
  if ! command -v apt-get >/dev/null; then
    say "This is not Debian or Ubuntu. Assuming that it has the equivalents of: $*"
    return
  fi
  for package in "$@"; do
    if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]})) || return 0

  say "Installing with apt-get: ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  if ! { "${as_root[@]}" apt-get update -qq &&
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
      apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null; }; then
    say "That failed. If a later step does too, run as root: apt-get install ${missing[*]}"
  fi
}

# Takes pip's arguments, and installs into .venv.
install_python_packages() {
  [[ -x .venv/bin/pip ]] || python3 -m venv .venv
  local pip=(.venv/bin/pip install --quiet --disable-pip-version-check)
  if ! "${pip[@]}" --no-index --dry-run "$@" 2>/dev/null; then
    say "Installing with pip into .venv: $*"
    "${pip[@]}" "$@"
  fi
}

# Succeeds if build/attnjit finds a GPU that it has kernels for.
has_usable_gpu() { ATTNJIT_EMULATE=off build/attnjit doctor >/dev/null; }

emulate_unless_gpu() {
  if [[ -z ${ATTNJIT_EMULATE:-} ]] && ! has_usable_gpu; then
    say "No GPU was found, so kernels run on the emulator"
    export ATTNJIT_EMULATE=sm_90a
  fi
}

# Takes pytest's arguments. The workers are few because they share one GPU.
run_python_tests() { .venv/bin/pytest --numprocesses auto --maxprocesses 4 "$@"; }
