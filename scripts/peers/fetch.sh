#!/usr/bin/env bash
# Copies the jars of a profile of pom.xml to target/peers, unless that is done already, and prints
# their folder.
set -euo pipefail
cd "$(dirname "$0")/../.."

folder=$PWD/target/peers/$1
mkdir -p target/peers
# Tests run side by side.
exec 9>"$folder.lock"
flock 9

if ! cmp -s scripts/peers/pom.xml "$folder.xml"; then
    command -v mvn >/dev/null || { echo "$1 needs Maven: run scripts/setup.sh peers" >&2; exit 1; }
    rm -rf "$folder"
    mvn -B -q -f scripts/peers/pom.xml -P "$1" dependency:copy-dependencies \
        -DincludeScope=runtime -DoutputDirectory="$folder" >&2
    cp scripts/peers/pom.xml "$folder.xml"
fi
echo "$folder"
