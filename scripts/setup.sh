# shellcheck shell=bash
# Sourced from the top of the checkout: installs what the tests need and is missing, and puts it on PATH.

missing=()
for pair in cc:build-essential bwrap:bubblewrap git:git git-lfs:git-lfs go:golang-go curl:curl chromium:chromium node:nodejs npm:npm python3:python3 unshare:util-linux ip:iproute2; do
  command -v "${pair%%:*}" >/dev/null || missing+=("${pair##*:}")
done
python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
[ -d /usr/share/zoneinfo/Europe ] || missing+=(tzdata)

if [ ${#missing[@]} -gt 0 ]; then
  if ! command -v apt-get >/dev/null; then
    echo "Install these, by their Debian names, and run this again: ${missing[*]}" >&2
    exit 1
  fi
  as_root=()
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}"
fi

# Tests run these inside the sandbox, but for the linters, which are for `.ci/run`.
tools=${XDG_CACHE_HOME:-$HOME/.cache}/troupe-tools
if [ ! -x "$tools/bin/pnpm" ]; then
  python3 -m venv "$tools"
  "$tools/bin/pip" install --quiet pytest uv pre-commit ruff mypy
  npm install --global --prefix "$tools" --no-audit --no-fund pnpm@10
fi
# MCP's own SDK, and Harbor for its trajectory models alone, which need only pydantic.
if [ ! -x "$tools/bin/harbor" ]; then
  "$tools/bin/pip" install --quiet mcp==2.4.1
  "$tools/bin/pip" install --quiet --no-deps --ignore-requires-python harbor==0.26.0
fi
# A real Temporal server and a real S3 server, for the tests of workers.
servers=${XDG_CACHE_HOME:-$HOME/.cache}/troupe-servers
export PATH=$PATH:$tools/bin:$servers/bin
if ! command -v temporal >/dev/null || ! command -v weed >/dev/null; then
  if ! command -v micromamba >/dev/null; then
    echo "Install micromamba, or put Temporal's \`temporal\` and SeaweedFS's \`weed\` on PATH, and run this again." >&2
    exit 1
  fi
  micromamba create --yes --quiet --prefix "$servers" --channel conda-forge temporalio-cli seaweedfs
fi

[ node_modules/.package-lock.json -nt package-lock.json ] || npm ci --no-audit --no-fund
