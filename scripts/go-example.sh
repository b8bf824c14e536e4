#!/usr/bin/env bash
# Builds examples/consumer.go under target/, unless that is done already, and prints its path.
set -euo pipefail
cd "$(dirname "$0")/.."

folder=$PWD/target/go
mkdir -p "$folder"
# Tests run side by side.
exec 9>"$folder/lock"
flock 9

command -v go >/dev/null || { echo "The Go example needs go." >&2; exit 1; }
(cd examples && go build -o "$folder/consumer" consumer.go) >&2
echo "$folder/consumer"
