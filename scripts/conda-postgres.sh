#!/usr/bin/env bash
# Prints the pg_config of conda-forge's PostgreSQL of a major or minor version, installing it first
# if need be. The default folder is one that the server's unprivileged account can read.
set -euo pipefail

version=${1:?usage: conda-postgres.sh VERSION}
prefix=${WALFEED_POSTGRES_DIR:-/var/tmp/walfeed-postgres}/$version

if [[ ! -x $prefix/bin/pg_config ]]; then
    if ! command -v micromamba >/dev/null; then
        echo "PostgreSQL $version comes from conda-forge, which needs micromamba on PATH." >&2
        echo "Install it as the Mamba project's documentation describes, and try again." >&2
        exit 1
    fi
    echo "setup: installing PostgreSQL $version from conda-forge in $prefix" >&2
    umask 022
    micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "postgresql=$version" >&2
fi
echo "$prefix/bin/pg_config"
