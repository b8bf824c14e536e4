#!/usr/bin/env bash
# Builds wal2json 2.6 for the server of $PG_CONFIG, unless that is done already, and prints the
# library's path. Debian 12 has only 2.5, and only for its own server, so the source is Debian 13's.
set -euo pipefail
cd "$(dirname "$0")/../../.."

suite=trixie
archive=wal2json_2.6.orig.tar.gz
sha256=18b4bdec28c74a8fc98a11c72de38378a760327ef8e5e42e975b0029eb96ba0d

pg_config=${PG_CONFIG:-pg_config}
folder=$PWD/target/wal2json
library=$folder/wal2json-$("$pg_config" --version | cut -d' ' -f2).so

fetch() {
    local codename mirror
    codename=$(. /etc/os-release && echo "$VERSION_CODENAME")
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $codename")
    # Private lists, so that the machine's apt learns nothing of another release.
    mkdir -p lists/partial
    echo "deb-src ${mirror%%$'\n'*} $suite main" >sources.list
    set -- -q -o Dir::Etc::SourceList="$PWD/sources.list" -o Dir::Etc::SourceParts=/dev/null \
        -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD/lists"
    apt-get "$@" update
    apt-get "$@" source --download-only wal2json
    rm -r lists
    sha256sum --check <<<"$sha256  $archive"
    tar -xf "$archive" --strip-components=1 --wildcards '*/wal2json.c'
}

mkdir -p "$folder"
# Several test processes may come here at once.
exec 9>"$folder/lock"
flock 9
[[ -e $folder/wal2json.c ]] || (cd "$folder"; fetch) >&2
[[ -e $library ]] || cc -shared -fPIC -O1 -fwrapv -fno-strict-aliasing -D_GNU_SOURCE -w \
    -I"$("$pg_config" --includedir-server)" -I"$("$pg_config" --includedir)" -Iscripts/include \
    -o "$library" "$folder/wal2json.c"
echo "$library"
