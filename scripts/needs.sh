# Sourced by the other scripts. Each function installs what this machine lacks, and says so.

has() { command -v "$1" >/dev/null 2>&1; }

# install_package WHAT DEBIAN_PACKAGES HOMEBREW_FORMULA
install_package() {
  echo "Installing $1, which this machine lacks." >&2
  if has apt-get; then
    local as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    # shellcheck disable=SC2086
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $2 >/dev/null
  elif has brew && [ -n "${3:-}" ]; then
    brew install "$3"
    PATH="$(brew --prefix "$3")/bin:$PATH"
  else
    echo "There is no package of $1 that this script can install here. Install it, and run this again." >&2
    exit 1
  fi
}

# need PROGRAM DEBIAN_PACKAGES HOMEBREW_FORMULA
need() { has "$1" || install_package "$@"; }

need_rust() {
  need cc build-essential
  need curl "curl ca-certificates"
  if ! has cargo; then
    echo "Installing Rust with rustup, which this machine lacks." >&2
    curl --proto '=https' -sSf https://sh.rustup.rs | sh -s -- -y --no-modify-path
  fi
}

need_postgres() {
  [ -n "${ROWCAST_PG_BIN:-}" ] || has initdb || compgen -G '/usr/lib/postgresql/1[4-8]/bin/initdb' >/dev/null ||
    install_package PostgreSQL postgresql postgresql@18
}

need_node() {
  need npm "nodejs npm" node
  if ! node -e 'process.exit(+(parseInt(process.versions.node) < 20))'; then
    echo "The client needs Node 20 or later, and this machine has $(node --version)." >&2
    exit 1
  fi
  [ client/node_modules/.package-lock.json -nt client/package-lock.json ] || npm ci --prefix client --no-audit --no-fund
}

need_cargo_deny() {
  has cargo-deny && return
  echo "Installing cargo-deny into target." >&2
  if has micromamba; then
    micromamba create --quiet --yes --prefix "$PWD/target/deny" --channel conda-forge cargo-deny
  else
    cargo install --quiet --locked --root target/deny cargo-deny
  fi
}

need_schemathesis() {
  has schemathesis && return
  python3 -c 'import ensurepip' 2>/dev/null || install_package Python "python3 python3-venv" python
  echo "Installing schemathesis into target/tools." >&2
  python3 -m venv target/tools
  target/tools/bin/pip install --quiet 'schemathesis>=4.32,<5'
}

PATH="$PATH:$HOME/.cargo/bin:/usr/sbin:$PWD/target/tools/bin:$PWD/target/deny/bin"
