#!/usr/bin/env bash
# Does what `make test` does on each version given: Debian's build of its own version,
# and conda-forge's of the others. What does not depend on the version runs once.
# The versions after --plugin-only get `make test-plugin`. A minor release, such as 18.4, will do.
set -euo pipefail
cd "$(dirname "$0")/.."

debian_major=15

make --no-print-directory test-once

# All are installed first, because a test of `walfeed apply` copies from 14 to 18.
declare -A pg_config
for version in "$@"; do
    if [[ $version == --plugin-only ]]; then
        continue
    elif [[ $version == "$debian_major" ]] && grep -qsx 'VERSION_CODENAME=bookworm' /etc/os-release; then
        pg_config[$version]=/usr/lib/postgresql/$version/bin/pg_config
    else
        pg_config[$version]=$(scripts/conda-postgres.sh "$version")
    fi
done

# The guide to moving a database goes from 14 to 18 and back, which needs the plugin for both.
if [[ -v pg_config[14] && -v pg_config[18] ]]; then
    make --no-print-directory build-dev PG_CONFIG="${pg_config[18]}"
fi

tests=test-version
for version in "$@"; do
    if [[ $version == --plugin-only ]]; then
        tests=test-plugin
        continue
    fi
    echo "==== PostgreSQL $version"
    make --no-print-directory "$tests" PG_CONFIG="${pg_config[$version]}"
done
