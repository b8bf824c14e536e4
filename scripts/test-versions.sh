#!/usr/bin/env bash
# Does what `make test` does on each major version given: Debian's build of its own version,
# and conda-forge's of the others. What does not depend on the version runs once.
set -euo pipefail
cd "$(dirname "$0")/.."

debian_major=15

make --no-print-directory test-once

# All are installed first, because a test of `walfeed apply` copies from 14 to 18.
declare -A pg_config
for major in "$@"; do
    if ((major == debian_major)) && grep -qsx 'VERSION_CODENAME=bookworm' /etc/os-release; then
        pg_config[$major]=/usr/lib/postgresql/$major/bin/pg_config
    else
        pg_config[$major]=$(scripts/conda-postgres.sh "$major")
    fi
done

for major in "$@"; do
    echo "==== PostgreSQL $major"
    make --no-print-directory test-version PG_CONFIG="${pg_config[$major]}"
done
