#!/usr/bin/env bash
# build-baseline.sh VERSION
# Builds a release's plugin from git's history, optimised, for the PostgreSQL of $PG_CONFIG, unless
# that is done already. Prints the library's path. scripts/build-release.sh makes debug builds.
set -euo pipefail
cd "$(dirname "$0")/.."

fail() { echo "build-baseline: $*" >&2; exit 1; }

pg_config=$(command -v "${PG_CONFIG:-pg_config}")
major=$("$pg_config" --version | grep -oE '[0-9]+' | head -1)
commit=$(awk -v version="$1" '$1 == version { print $2 }' packaging/released/commits)
[[ $commit ]] || fail "there is no release $1"
folder=$PWD/target/baseline/$commit
library=$folder/pg$major/walfeed.so

if [[ ! -e $library ]]; then
    git cat-file -e "$commit^{commit}" 2>/dev/null ||
        fail "this clone lacks $commit, the commit of release $1." \
            "If it is shallow, run: git fetch --unshallow"
    rm -rf "$folder/source"
    mkdir -p "$folder/source"
    git archive "$commit" | tar -x -C "$folder/source"
    # Under another name it can share target/'s dependencies without replacing the checkout's build.
    sed -i 's/^name = "walfeed"$/name = "walfeed_baseline"/' "$folder"/source/Cargo.{toml,lock}
    # As in the Makefile, or cargo would compile the dependencies again.
    CPATH=$PWD/scripts/include PGRX_PG_CONFIG_PATH=$pg_config \
        cargo build --release --manifest-path "$folder/source/Cargo.toml" -p walfeed_baseline \
        --features "pg$major" --target-dir target >&2
    install -D target/release/libwalfeed_baseline.so "$library.partial"
    mv "$library.partial" "$library"
fi
echo "$library"
