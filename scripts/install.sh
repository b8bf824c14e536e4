#!/usr/bin/env bash
# install.sh install LIBRARY COMMAND | uninstall
# Adds walfeed to the installation of $PG_CONFIG, under $DESTDIR, or removes it.
# Debian keeps an installation's programs off PATH, so there the command gets a link in $PREFIX/bin.
set -euo pipefail
shopt -s nullglob
cd "$(dirname "$0")/.."

bindir=$("$PG_CONFIG" --bindir)
library=${DESTDIR:-}$("$PG_CONFIG" --pkglibdir)/walfeed.so
extensions=${DESTDIR:-}$("$PG_CONFIG" --sharedir)/extension
command=${DESTDIR:-}$bindir/walfeed
link=${DESTDIR:-}${PREFIX:-/usr/local}/bin/walfeed
major=$("$PG_CONFIG" --version | grep -oE '[0-9]+' | head -1)

is_debians() { [[ $bindir == "/usr/lib/postgresql/$major/bin" ]]; }

link_command() {
    # Unlike `install -d`, this leaves the mode of an existing folder alone.
    (umask 022 && mkdir -p "${link%/*}")
    ln -vsfnr "$1" "$link"
}

# If another major version has the command too, the link is pointed there. A file that
# `make install-command` wrote is left alone.
unlink_command() {
    [[ -L $link && $link -ef $command ]] || return 0
    rm -v "$link"
    local other heir=
    for other in "${DESTDIR:-}"/usr/lib/postgresql/*/bin/walfeed; do
        [[ $other -ef $command ]] || heir=$other
    done
    [[ -z $heir ]] || link_command "$heir"
}

# print_cluster_steps NAME PORT
print_cluster_steps() {
    local program=walfeed connection=
    [[ $(command -v walfeed) -ef $command ]] || program=${link#"${DESTDIR:-}"}
    [[ $2 == 5432 ]] || connection=" -d port=$2"
    echo "  sudo -u postgres $program setup$connection"
    echo "  sudo pg_ctlcluster $major $1 restart    # if setup asks for it"
}

print_debian_steps() {
    local version name port status ours=() ports=' '
    while read -r version name port status _; do
        ports+="$port "
        [[ $version != "$major" ]] || ours+=("$name $port $status")
    done < <(pg_lsclusters --no-header 2>/dev/null)

    if ((${#ours[@]} > 0)); then
        echo "What remains, for each cluster that you want to follow:"
        while read -r name port status; do
            echo
            [[ $status == online* ]] || echo "  sudo pg_ctlcluster $major $name start"
            print_cluster_steps "$name" "$port"
        done < <(printf '%s\n' "${ours[@]}")
        return
    fi

    # As after `make demo`, which installs the server without a cluster.
    port=5432
    while [[ $ports == *" $port "* ]]; do ((port++)); done
    echo "PostgreSQL $major has no cluster here (PG_CONFIG chooses another version). What remains:"
    echo
    if [[ -x $bindir/postgres ]]; then
        # Without a locale, it would choose SQL_ASCII.
        echo "  sudo pg_createcluster $major main --port $port --encoding UTF8 --start"
    else
        echo "  sudo apt-get install postgresql-$major"
    fi
    print_cluster_steps main "$port"
}

print_remaining_steps() {
    echo
    if is_debians; then
        print_debian_steps
    else
        echo "What remains, as a superuser of the database (-d takes a connection string):"
        echo
        echo "  $bindir/walfeed setup"
        echo
        echo "Then restart the server, if setup asks for it."
    fi
    echo
    echo "setup sees to wal_level and, where the server has it, output_plugin_libraries."
    echo "To set them by hand, see docs/getting-started/install.md."
}

case $1 in
install)
    # `install` makes a new file, so running backends keep the library they have mapped.
    install -vD -m 755 "$2" "$library"
    install -vD -m 755 "$3" "$command"
    scripts/wal2json-names.sh "${library%/*}"
    scripts/extension-files.sh "$extensions"
    if is_debians; then link_command "$command"; fi
    print_remaining_steps
    ;;
uninstall)
    if is_debians; then unlink_command; fi
    rm -fv "$library" "$command" "$extensions"/walfeed.control "$extensions"/walfeed--*.sql
    rm -rfv "${library%/*}"/{walfeed_wal2json.so,walfeed_takeover}
    echo "Drop any slot that uses walfeed: it can no longer be read, yet still keeps WAL."
    ;;
*)
    echo "usage: install.sh install LIBRARY COMMAND | uninstall" >&2
    exit 2
    ;;
esac
