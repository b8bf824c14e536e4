#!/usr/bin/env bash
# Installs the packages of examples/package.json under target/, unless that is done already, and
# prints the folder for NODE_PATH.
set -euo pipefail
cd "$(dirname "$0")/.."

folder=$PWD/target/node
mkdir -p "$folder"
# Tests run side by side.
exec 9>"$folder/lock"
flock 9

if ! cmp -s examples/package.json "$folder/installed.json"; then
    command -v npm >/dev/null || { echo "The Node example needs node and npm." >&2; exit 1; }
    cp examples/package.json "$folder"
    npm install --prefix "$folder" --ignore-scripts --no-audit --no-fund --no-package-lock >&2
    cp examples/package.json "$folder/installed.json"
fi
echo "$folder/node_modules"
