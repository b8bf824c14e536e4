#!/bin/sh
# Builds PostgreSQL from Debian's source package with assertions on, unless that is done
# already, and prints the path of its pg_config. Nothing outside the folder is changed.
#
# usage: assert-postgres.sh MAJOR
#
# SOURCE_VERSION chooses among the package's versions; the default is the newest.
set -eu

package=postgresql-$1${SOURCE_VERSION:+=$SOURCE_VERSION}
prefix=${WALFEED_ASSERT_PREFIX:-/var/tmp/walfeed-postgres/$1-asserts}

fetch() {
    # Private lists, so that the machine's apt needs no deb-src lines.
    mkdir -p sources lists/partial
    for file in /etc/apt/sources.list /etc/apt/sources.list.d/*; do
        if grep -qsE 'debian\.org|postgresql\.org' "$file"; then
            sed -E 's/^(Types: *)?deb( .*)?$/\1deb-src\2/' "$file" >"sources/${file##*/}"
        fi
    done
    set -- -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts="$PWD/sources" \
        -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD"
    apt-get -q "$@" update
    apt-get -q "$@" source --download-only "$package"
    # Debian's patches only move files to where its own packages keep them.
    tar -xf postgresql-*.orig.tar.* --strip-components=1
}

build() {
    # The server breaks this assertion with any plugin, when it spills a subtransaction that
    # has no change and then streams the transaction.
    sed -i '/^ReorderBufferRestoreCleanup(/,/^}/ { /Assert(.*final_lsn/d }' \
        src/backend/replication/logical/reorderbuffer.c
    optional=
    [ ! -e /usr/include/lz4.h ] || optional=--with-lz4
    ./configure -q --prefix="$prefix" --enable-cassert --without-readline --without-icu \
        $optional CFLAGS='-O1 -g1'
    # The caller's make would pass its own variables on.
    unset MAKEFLAGS MAKELEVEL PG_CONFIG
    make -s -j"${JOBS:-2}"
    make -s install
    for module in citext hstore test_decoding; do
        make -s -C contrib/$module install
    done
    touch "$prefix/complete"
}

if [ ! -e "$prefix/complete" ]; then
    folder=$(mktemp -d)
    trap 'rm -rf "$folder"' EXIT
    chmod 755 "$folder"
    (cd "$folder"; fetch; build) >&2
fi
echo "$prefix/bin/pg_config"
