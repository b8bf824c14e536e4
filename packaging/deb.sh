#!/usr/bin/env bash
# deb.sh plugin|command FOLDER
# Writes a Debian package there, from what `make install` or `make install-command` stages.
set -euo pipefail
umask 022

kind=${1:?usage: deb.sh plugin|command FOLDER}
folder=$(realpath -m "${2:?usage: deb.sh plugin|command FOLDER}")
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root

fail() { echo "package: $*" >&2; exit 1; }
stage() { make --no-print-directory "$@" DESTDIR="$root" >/dev/null; }

stage_plugin() {
    local server major
    server=$("$PG_CONFIG" --version | grep -oE '[0-9]+(\.[0-9]+)?' | head -1)
    major=${server%.*}
    [[ $("$PG_CONFIG" --pkglibdir) == "/usr/lib/postgresql/$major/lib" ]] ||
        fail "this PostgreSQL is not from a Debian package;" \
            "use PG_CONFIG=/usr/lib/postgresql/$major/bin/pg_config"
    stage install PREFIX=/usr
    # The command has a package of its own, which serves every version.
    rm -r "$root/usr/bin" "$root/usr/lib/postgresql/$major/bin"
    binary=$root/usr/lib/postgresql/$major/lib/walfeed.so
    chmod 644 "$binary"
    name=postgresql-$major-walfeed
    crate=(-p walfeed --features "pg$major")
    # A library need not work on a minor release older than its headers.
    relations="postgresql-$major (>= $server)"$'\nRecommends: walfeed'
    description="logical decoding to compact, filtered JSON for PostgreSQL $major
 An output plugin that selects tables, columns and rows inside the server, and
 an extension for the initial load, stored feeds, DDL capture and slot health."
}

stage_service() {
    install -D -m 644 -t "$root/usr/lib/systemd/system" packaging/service/walfeed@.service
    # Not among the documents, which small images leave out.
    install -D -m 644 -t "$root/usr/share/walfeed" packaging/service/{example.toml,alerts.yml}
    install -D -m 755 -t "$root/DEBIAN" packaging/maintainer/{postinst,prerm,postrm}
}

stage_help() {
    local share=$root/usr/share
    mkdir -p "$share"/{man/man1,bash-completion/completions,zsh/vendor-completions} \
        "$share/fish/vendor_completions.d"
    "$binary" manual "$share/man/man1"
    gzip -9n "$share"/man/man1/*.1
    "$binary" completions bash >"$share/bash-completion/completions/walfeed"
    "$binary" completions zsh >"$share/zsh/vendor-completions/_walfeed"
    "$binary" completions fish >"$share/fish/vendor_completions.d/walfeed.fish"
}

stage_command() {
    stage install-command PREFIX=/usr
    binary=$root/usr/bin/walfeed
    name=walfeed
    crate=(-p walfeed-cli)
    relations=passwd # For useradd.
    stage_service
    stage_help
    description="command that follows the changes in a PostgreSQL database
 It reads the replication slots of the walfeed plugin, prepares a server for
 them and checks their health. It needs no server on the same machine. The unit
 walfeed@.service runs it under systemd."
}

# dpkg-shlibdeps insists on a source package's control file, though it needs nothing from it.
library_dependencies() {
    install -D /dev/null "$work/debian/control"
    (cd "$work" && dpkg-shlibdeps --warnings=0 -O "$binary") |
        sed 's/^shlibs:Depends=//'
}

case $kind in
plugin | command) "stage_$kind" ;;
*) fail "there is no package of the kind $kind" ;;
esac

strip --strip-unneeded "$binary"
documents=$root/usr/share/doc/$name
mkdir -p "$documents" "$root/DEBIAN" "$folder"
{ cat LICENSE && python3 packaging/notices.py "${crate[@]}"; } >"$documents/copyright"
# Laid out as in the checkout, so that their links to each other hold.
cp -r docs CHANGELOG.md "$documents"
find examples -maxdepth 1 -type f ! -name '.*' -exec install -D -m 644 -t "$documents/examples" {} +
if [[ $kind == command ]]; then
    mkdir "$documents/packaging"
    ln -sr "$root/usr/share/walfeed" "$documents/packaging/service"
fi

version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)-${DEB_REVISION:-1}
libraries=$(library_dependencies)
cat >"$root/DEBIAN/control" <<TEXT
Package: $name
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: ${DEBFULLNAME:-the walfeed authors}${DEBEMAIL:+ <$DEBEMAIL>}
Installed-Size: $(du -sk --apparent-size "$root/usr" | cut -f1)
Depends: $libraries${relations:+, $relations}
Section: database
Priority: optional
Description: $description
TEXT
(cd "$root" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
dpkg-deb --root-owner-group --build "$root" "$folder"
