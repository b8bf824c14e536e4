#!/bin/sh
# Builds PostgreSQL from Debian's source package with assertions on, unless that is done
# already, and prints the path of its pg_config. It installs the tools that the build needs.
#
# usage: assert-postgres.sh MAJOR
#
# SOURCE_VERSION chooses among the package's versions; the default is the newest to be had.
set -eu
# The server's unprivileged account must be able to read the installation.
umask 022

package=postgresql-$1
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
    # A mirror may list a version whose source it does not hold.
    listed=$(apt-cache "$@" showsrc "$package" | sed -n 's/^Version: //p' | sort -urV)
    fetched=
    for version in ${SOURCE_VERSION:-$listed}; do
        if apt-get -q "$@" source --download-only "$package=$version"; then
            fetched=${version%%-*}
            break
        fi
    done
    [ -n "$fetched" ] || { echo "apt could not fetch the source of $package"; exit 1; }
    # Debian's patches only move files to where its own packages keep them.
    tar -xf "${package}_$fetched".orig.tar.* --strip-components=1
}

build() {
    # The server breaks this assertion with any plugin, when it spills a subtransaction that
    # has no change and then streams the transaction.
    sed -i '/^ReorderBufferRestoreCleanup(/,/^}/ { /Assert(.*final_lsn/d }' \
        src/backend/replication/logical/reorderbuffer.c
    ./configure -q --prefix="$prefix" --enable-cassert --without-readline --without-icu \
        --with-lz4 --with-libxml CFLAGS='-O1 -g1'
    # The caller's make would pass its own variables on.
    unset MAKEFLAGS MAKELEVEL PG_CONFIG
    make -s -j"${JOBS:-2}"
    make -s install
    for module in citext hstore pageinspect test_decoding; do
        make -s -C contrib/$module install
    done
}

# A copy of this script marks a whole build, so that a change to it builds anew.
if ! cmp -s "$0" "$prefix/complete"; then
    "$(dirname "$0")/setup.sh" postgres-source >&2
    folder=$(mktemp -d)
    trap 'rm -rf "$folder"' EXIT
    chmod 755 "$folder"
    (cd "$folder"; fetch; build) >&2
    cp "$0" "$prefix/complete"
fi
echo "$prefix/bin/pg_config"
