#!/usr/bin/env bash
# build-release.sh [VERSION...]
# Builds released versions from git's history, by default all in packaging/released/commits, unless
# that is done already. Prints a folder for each, which holds:
#
#   source/           the release's files
#   pgNN/walfeed.so   its plugin, for the PostgreSQL of $PG_CONFIG
#   walfeed           its command
set -euo pipefail
cd "$(dirname "$0")/.."

list=packaging/released/commits
target=$PWD/target
pg_config=$(command -v "${PG_CONFIG:-pg_config}")
major=$("$pg_config" --version | grep -oE '[0-9]+' | head -1)
# As in the Makefile, or cargo would compile the dependencies again.
export CPATH=$PWD/scripts/include PGRX_PG_CONFIG_PATH=$pg_config

fail() { echo "build-release: $*" >&2; exit 1; }

extract() {
    git cat-file -e "$commit^{commit}" 2>/dev/null ||
        fail "this clone lacks $commit, the commit of release $version." \
            "If it is shallow, run: git fetch --unshallow"
    rm -rf "$folder/partial"
    mkdir -p "$folder/partial"
    git archive "$commit" | tar -x -C "$folder/partial"
    # Rename its packages, so that they can be built in target/ without replacing the checkout's.
    # The command is in cli/ in 1.0.0, and in crates/ with its libraries in later releases.
    find "$folder/partial" -name Cargo.toml -exec sed -i -E "
        /^\[package\]/,/^name/ s/^name = \"(.*)\"$/name = \"\1_$suffix\"/
        /^\[\[bin\]\]/,/^name/ s/^name = \"walfeed\"/name = \"walfeed_command_$suffix\"/
        s/^(walfeed-[a-z]+) = \{ /\1 = { package = \"\1_$suffix\", /" {} +
    sed -i -E "s/\"(walfeed(-[a-z]+)?)\"(,?)$/\"\1_$suffix\"\3/" "$folder/partial/Cargo.lock"
    mv "$folder/partial" "$folder/source"
}

# build OUTPUT KEPT_AS CARGO_FLAGS...
build() {
    [[ ! -e $folder/$2 ]] || return 0
    cargo build --manifest-path "$folder/source/Cargo.toml" --target-dir "$target" "${@:3}" >&2
    install -D "$target/debug/$1" "$folder/$2.partial"
    mv "$folder/$2.partial" "$folder/$2"
}

mkdir -p "$target/releases"
# Tests run side by side.
exec 9>"$target/releases/lock"
flock 9

for version in ${*:-$(cut -d' ' -f1 "$list")}; do
    commit=$(awk -v version="$version" '$1 == version { print $2 }' "$list")
    [[ $commit ]] || fail "$list has no release $version"
    folder=$target/releases/$commit
    suffix=${commit:0:12}
    [[ -d $folder/source ]] || extract
    build "libwalfeed_$suffix.so" "pg$major/walfeed.so" --features "pg$major"
    build "walfeed_command_$suffix" walfeed -p "walfeed-cli_$suffix"
    echo "$folder"
done
