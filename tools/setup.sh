# shellcheck shell=bash
# Sourced by the scripts beside it: moves to the project's root, and installs what is missing.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Compiling all of PyTorch takes pip long, so Python compiles and keeps only what gets imported.
unset PYTHONDONTWRITEBYTECODE
# The emulator allocates and frees registers for every block. This spares it the page faults.
export GLIBC_TUNABLES=${GLIBC_TUNABLES:-glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864}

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

# What every build needs, and the packages that are named.
install_build_packages() {
  install_system_packages g++ cmake ninja-build python3 python3-venv \
    libfmt-dev nlohmann-json3-dev libxxhash-dev libcli11-dev "$@"
}

# Takes pip's arguments, and installs into .venv.
install_python_packages() {
  [[ -x .venv/bin/pip ]] || python3 -m venv .venv
  local pip=(.venv/bin/pip install --quiet --disable-pip-version-check --no-compile)
  if "${pip[@]}" --no-index --dry-run "$@" 2>/dev/null; then return; fi

  say "Installing Python packages into .venv: $*"
  # uv unpacks PyTorch several times faster. It ignores pip's settings, such as a user's mirror, so
  # only CI tries it.
  if [[ -n ${CI:-} ]] && "${pip[@]}" uv==0.13.8 &&
    .venv/bin/uv pip install --quiet --no-cache --python .venv/bin/python "$@"; then
    return
  fi
  "${pip[@]}" "$@"
}

# Succeeds if build/attnjit finds a GPU that it has kernels for.
has_usable_gpu() { ATTNJIT_EMULATE=off build/attnjit doctor >/dev/null; }

emulate_unless_gpu() {
  if [[ -z ${ATTNJIT_EMULATE:-} ]] && ! has_usable_gpu; then
    say "No GPU was found, so kernels run on the emulator"
    export ATTNJIT_EMULATE=sm_90a
  fi
}

# Takes pytest's arguments. The workers are few because they share one GPU. Each has one thread,
# since OpenMP's idle threads spin on the cores that the other workers need.
run_python_tests() {
  OMP_NUM_THREADS=${OMP_NUM_THREADS:-1} \
    .venv/bin/pytest --numprocesses auto --maxprocesses 4 --dist worksteal "$@"
}

# Writes a command as one line for run_jobs. A function must be exported.
job() { echo "${*@Q}"; }

# Runs the jobs that it reads, one on each core, and fails if any does. Each one's output is printed
# in one piece when it ends.
run_jobs() {
  # shellcheck disable=SC2016  # the inner shell expands them
  xargs -d '\n' -n 1 -P "$(nproc)" bash -c '
    output=$(bash -euo pipefail -c "$0" 2>&1) || { printf "FAILED: %s\n%s\n" "$0" "$output"; exit 1; }
    [[ -z $output ]] || printf "%s\n" "$output"'
}
