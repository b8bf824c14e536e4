#!/usr/bin/env bash
# Does what `make test` does on each major version given: Debian's build of its own version,
# and conda-forge's of the others. What does not depend on the version runs once.
set -euo pipefail
cd "$(dirname "$0")/.."

debian_major=15

make --no-print-directory test-once

for major in "$@"; do
    if ((major == debian_major)) && grep -qsx 'VERSION_CODENAME=bookworm' /etc/os-release; then
        pg_config=/usr/lib/postgresql/$major/bin/pg_config
    else
        pg_config=$(scripts/conda-postgres.sh "$major")
    fi
    echo "==== PostgreSQL $major"
    make --no-print-directory test-version PG_CONFIG="$pg_config"
done
