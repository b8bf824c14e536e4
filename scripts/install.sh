#!/usr/bin/env bash
# install.sh install LIBRARY COMMAND | uninstall
# Adds walfeed to the installation of $PG_CONFIG, under $DESTDIR, or removes it.
set -euo pipefail
shopt -s nullglob
cd "$(dirname "$0")/.."

pkglibdir=$("$PG_CONFIG" --pkglibdir)
sharedir=$("$PG_CONFIG" --sharedir)
library=${DESTDIR:-}$pkglibdir/walfeed.so
command=${DESTDIR:-}$("$PG_CONFIG" --bindir)/walfeed
extensions=${DESTDIR:-}$sharedir/extension

print_remaining_steps() {
    cat <<'TEXT'

What remains, as a superuser in psql:

  -- If SHOW wal_level is not yet logical; this needs a restart of the server.
  ALTER SYSTEM SET wal_level = logical;
TEXT
    if grep -qs output_plugin_libraries "$sharedir/postgresql.conf.sample"; then
        cat <<'TEXT'

  -- This server loads only the plugins it lists, on standbys too. Keep every name that
  -- SHOW output_plugin_libraries gives, and do not put quotes around the whole list.
  ALTER SYSTEM SET output_plugin_libraries = pgoutput, test_decoding, walfeed, walfeed_wal2json;
  SELECT pg_reload_conf();
TEXT
    fi
    cat <<'TEXT'

  -- In the database to follow. A slot keeps WAL until it is read or dropped.
  SELECT pg_create_logical_replication_slot('my_feed', 'walfeed');
TEXT
    echo
    echo "Or let the command see to the settings: $("$PG_CONFIG" --bindir)/walfeed setup"
}

case $1 in
install)
    # `install` makes a new file, so running backends keep the library they have mapped.
    install -vD -m 755 "$2" "$library"
    install -vD -m 755 "$3" "$command"
    scripts/wal2json-names.sh "${library%/*}"
    scripts/extension-files.sh "$extensions"
    print_remaining_steps
    ;;
uninstall)
    rm -fv "$library" "$command" "$extensions"/walfeed.control "$extensions"/walfeed--*.sql
    rm -rfv "${library%/*}"/{walfeed_wal2json.so,walfeed_takeover}
    echo "Drop any slot that uses walfeed: it can no longer be read, yet still keeps WAL."
    ;;
*)
    echo "usage: install.sh install LIBRARY COMMAND | uninstall" >&2
    exit 2
    ;;
esac
