#!/usr/bin/env bash
# Keeps the install script of the version being released in packaging/released/. From then on,
# the tests upgrade it and compare the result with a fresh install.
set -euo pipefail
cd "$(dirname "$0")/.."

version=$(sed -n "s/^default_version = '\(.*\)'$/\1/p" walfeed.control)
script=walfeed--$version.sql
if [[ -e packaging/released/$script ]]; then
    echo "Version $version has been released: raise the version first." >&2
    exit 1
fi
staged=$(mktemp -d)
trap 'rm -rf "$staged"' EXIT
scripts/extension-files.sh "$staged" >/dev/null
install -vD -m 644 "$staged/$script" "packaging/released/$script"
