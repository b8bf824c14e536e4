#!/usr/bin/env bash
# Installs whatever is missing for the named needs, and says so.
#
#   build     a C toolchain, libclang, rustfmt and the server's headers
#   command   a C toolchain, rustfmt, libpq and what librdkafka is built with; nothing of the server's
#   clients   what the tests read with: kcat, Node, Go, Java and pgJDBC
#   peers     Java and Maven, for Kafka, Debezium and Flink
#   extensions  PostGIS, pg_repack and pg_partman, which the tests copy from
#   server    PostgreSQL's programs, and Python to run scratch servers
#   postgres-source  what builds PostgreSQL from its source, with lz4 and XML
#   package   what makes Debian packages
#   service   what tests the service: systemd-analyze, curl, man, libfaketime, and Prometheus in target/
#   clippy    the Rust linter
#   python    the pinned Python tools, in .venv
#   wal2json  the plugin that the benchmark compares with
#   wal2json-clients  npm and pgcopydb
#
# PG_CONFIG chooses the installation. No cluster is created, started or changed.
set -euo pipefail
cd "$(dirname "$0")/.."

packages=()

fail() { echo "setup: $*" >&2; exit 1; }
have() { command -v "$1" >/dev/null; }
# Debian's pg_config is a wrapper, which may be there with nothing to run.
have_pg_config() { "$pg_config" --version &>/dev/null; }
as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

update_package_lists() {
    [[ -z ${lists_updated:-} ]] || return 0
    have apt-get || fail "please install: $*"
    ((EUID == 0)) || have sudo || fail "as root, please run: apt-get install $*"
    echo "setup: updating apt's package lists"
    as_root apt-get update -qq
    lists_updated=yes
}

install_packages() {
    echo "setup: installing ${packages[*]}"
    update_package_lists "${packages[@]}"
    if [[ " ${packages[*]} " == *" postgresql-${major:-} "* ]]; then
        # Left to itself, Debian's server package creates a cluster and starts it.
        no_cluster=/etc/postgresql-common/createcluster.d/walfeed-setup.conf
        trap 'as_root rm -f "$no_cluster"' EXIT
        as_root mkdir -p "${no_cluster%/*}"
        echo 'create_main_cluster = false' | as_root tee "$no_cluster" >/dev/null
    fi
    # An upgrade, or needrestart, could restart a running server.
    as_root env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
        apt-get install -y -qq --no-install-recommends --no-upgrade "${packages[@]}"
}

# Sets `major`, and `pg_config` to a program that may be yet to install.
choose_postgres() {
    pg_config=${PG_CONFIG:-pg_config}
    if have_pg_config; then
        major=$("$pg_config" --version | grep -oE '[0-9]+' | head -1)
    elif [[ $pg_config =~ ^/usr/lib/postgresql/([0-9]+)/bin/ ]]; then
        major=${BASH_REMATCH[1]}
    elif [[ $pg_config == pg_config ]]; then
        update_package_lists postgresql postgresql-server-dev-all
        major=$(apt-cache depends postgresql | grep -oE 'postgresql-[0-9]+' | head -1)
        major=${major#postgresql-}
    else
        fail "PG_CONFIG names $pg_config, which does not run"
    fi
    ((major >= 14 && major <= 18)) || fail "walfeed needs PostgreSQL 14 to 18, not $major"
}

# need_postgres_file PG_CONFIG_FLAG FILE PACKAGE
need_postgres_file() {
    if have_pg_config; then
        local file
        file=$("$pg_config" "$1")/$2
        [[ ! -e $file ]] || return 0
        [[ $file == /usr/*/postgresql/* ]] || fail "$file is missing, and no Debian package has it"
    fi
    packages+=("$3")
}

# need_library PKG_CONFIG_NAME PACKAGE
need_library() { pkg-config --exists "$1" 2>/dev/null || packages+=("$2"); }

# An old cargo, such as Debian's, would only say that it cannot parse the manifest.
need_rust() {
    local wanted found
    wanted=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
    have cargo || fail "cargo is not on PATH; install Rust $wanted or later with rustup"
    found=$(cargo --version | cut -d' ' -f2)
    printf '%s\n' "$wanted" "$found" | sort -CV ||
        fail "walfeed needs Rust $wanted or later, not $found; install it with rustup"
}

need_rust_component() {
    need_rust
    cargo "$2" --version &>/dev/null && return
    echo "setup: installing $1"
    rustup component add "$1"
}

have_libclang() {
    [[ -n ${LIBCLANG_PATH:-} ]] || compgen -G '/usr/lib/llvm-*/lib/libclang.so' >/dev/null ||
        compgen -G '/usr/lib*/libclang.so*' >/dev/null
}

install_python_tools() {
    cmp -s scripts/requirements.txt .venv/requirements.txt && return
    echo "setup: installing the Python tools in .venv"
    python3 -m venv .venv
    .venv/bin/pip install -q --disable-pip-version-check -r scripts/requirements.txt
    cp scripts/requirements.txt .venv/requirements.txt
}

# Installing Debian's package would start a daemon on every address, now and at each boot.
unpack_prometheus() {
    have prometheus && have promtool && return
    [[ ! -d target/prometheus ]] || return 0
    echo "setup: unpacking Debian's prometheus in target/prometheus"
    local work=target/prometheus.part
    rm -rf "$work" && mkdir -p "$work"
    download() { (cd "$work" && apt-get download -qq prometheus); }
    download 2>/dev/null || { update_package_lists prometheus && download; }
    # In later releases of Debian, promtool is a package of its own.
    if apt-cache show promtool 2>/dev/null | grep '^Package:' >/dev/null; then
        (cd "$work" && apt-get download -qq promtool)
    fi
    for package in "$work"/*.deb; do dpkg-deb --extract "$package" "$work/root"; done
    mv "$work/root/usr/bin" target/prometheus
    rm -r "$work"
}

for need in "$@"; do
    case $need in
    build)
        choose_postgres
        need_rust_component rustfmt fmt # The bindings generator runs it.
        have cc || packages+=(build-essential)
        have_libclang || packages+=(libclang-dev)
        need_postgres_file --includedir-server postgres.h "postgresql-server-dev-$major"
        ;;
    command)
        need_rust_component rustfmt fmt
        have pkg-config || packages+=(pkg-config)
        have c++ && have make || packages+=(build-essential)
        need_library libpq libpq-dev
        need_library openssl libssl-dev
        need_library zlib zlib1g-dev
        need_library libzstd libzstd-dev
        need_library libsasl2 libsasl2-dev
        need_library libcurl libcurl4-openssl-dev
        ;;
    peers)
        have javac || packages+=(default-jdk-headless)
        have mvn || packages+=(maven)
        have openssl || packages+=(openssl)
        ;;
    clients)
        have kcat || packages+=(kcat)
        have go || packages+=(golang-go)
        have npm || packages+=(npm)
        have javac || packages+=(default-jdk-headless)
        have pkg-config || packages+=(pkg-config)
        need_library rdkafka librdkafka-dev # For its mock cluster, and for release 1.0.0.
        [[ -f ${WALFEED_JDBC_JAR:-/usr/share/java/postgresql.jar} ]] ||
            packages+=(libpostgresql-jdbc-java)
        ;;
    server)
        choose_postgres
        have python3 || packages+=(python3)
        need_postgres_file --bindir postgres "postgresql-$major"
        ;;
    extensions)
        choose_postgres
        need_postgres_file --pkglibdir postgis-3.so "postgresql-$major-postgis-3"
        need_postgres_file --sharedir extension/postgis.control "postgresql-$major-postgis-3-scripts"
        need_postgres_file --sharedir extension/pg_repack.control "postgresql-$major-repack"
        need_postgres_file --sharedir extension/pg_partman.control "postgresql-$major-partman"
        ;;
    postgres-source)
        have cc && have make || packages+=(build-essential)
        for program in bison bzip2 flex perl pkg-config; do
            have "$program" || packages+=("$program")
        done
        [[ -e /usr/include/zlib.h ]] || packages+=(zlib1g-dev)
        [[ -e /usr/include/lz4.h ]] || packages+=(liblz4-dev)
        [[ -e /usr/include/libxml2 ]] || packages+=(libxml2-dev)
        ;;
    package)
        have dpkg-shlibdeps || packages+=(dpkg-dev)
        have python3 || packages+=(python3)
        ;;
    service)
        # Without systemd-sysv, this package does not become the machine's init.
        have systemd-analyze || packages+=(systemd)
        have curl || packages+=(curl)
        have mandb || packages+=(man-db)
        have fakeroot || packages+=(fakeroot)
        compgen -G '/usr/lib/*/faketime/libfaketimeMT.so.1' >/dev/null || packages+=(libfaketime)
        ;;
    clippy) need_rust_component clippy clippy ;;
    python) python3 -c 'import ensurepip' &>/dev/null || packages+=(python3-venv) ;;
    wal2json)
        choose_postgres
        need_postgres_file --pkglibdir wal2json.so "postgresql-$major-wal2json"
        ;;
    wal2json-clients)
        have npm || packages+=(npm)
        have pgcopydb || packages+=(pgcopydb)
        ;;
    *) fail "unknown need: $need" ;;
    esac
done
((${#packages[@]} == 0)) || install_packages
[[ " $* " != *" python "* ]] || install_python_tools
[[ " $* " != *" service "* ]] || unpack_prometheus
