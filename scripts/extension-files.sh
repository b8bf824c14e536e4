#!/usr/bin/env bash
# extension-files.sh FOLDER
# Writes the extension's control file and install script there. The script is the parts
# below, in order. As in psql, a line `\ir FILE` in a part stands for the file beside it.
# The upgrade scripts, sql/upgrades/walfeed--A--B.sql, go there too, and may use `\ir` as well.
# So do the install scripts of released versions, for CREATE EXTENSION walfeed VERSION '...'.
set -euo pipefail

checkout=$(dirname "$0")/..
parts=(schema.sql snapshot.sql incremental.sql verify.sql feeds.sql readers/objects.sql tables/objects.sql
    health/objects.sql ddl.sql)

expand() {
    local line
    while IFS= read -r line || [[ $line ]]; do
        if [[ $line =~ ^\ *\\ir\ (.+)$ ]]; then
            expand "$(dirname "$1")/${BASH_REMATCH[1]}"
        else
            printf '%s\n' "$line"
        fi
    done <"$1"
}

script() {
    local part
    for part in "${parts[@]}"; do
        if [[ -f $checkout/sql/$part ]]; then
            printf '\n-- sql/%s\n\n' "$part"
            expand "$checkout/sql/$part"
        fi
    done
}

version=$(sed -n "s/^default_version = '\(.*\)'$/\1/p" "$checkout/walfeed.control")
assembled=$(mktemp)
trap 'rm -f "$assembled"' EXIT
script >"$assembled"
install -vD -m 644 "$checkout/walfeed.control" "$1/walfeed.control"
shopt -s nullglob
for released in "$checkout"/packaging/released/walfeed--*.sql; do
    install -vD -m 644 "$released" "$1/${released##*/}"
done
install -vD -m 644 "$assembled" "$1/walfeed--$version.sql"
for upgrade in "$checkout"/sql/upgrades/walfeed--*--*.sql; do
    expand "$upgrade" >"$assembled"
    install -vD -m 644 "$assembled" "$1/${upgrade##*/}"
done
