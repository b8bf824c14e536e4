#!/usr/bin/env bash
# run.sh SECONDS [TARGET...]
# Runs each target, or all, for that long. It needs a nightly toolchain, cargo-fuzz and libpq.
set -euo pipefail
cd "$(dirname "$0")"

seconds=${1:?usage: run.sh SECONDS [TARGET...]}
shift
if ! cargo +nightly fuzz --version &>/dev/null; then
    echo "First run: rustup toolchain install nightly && cargo install cargo-fuzz" >&2
    exit 1
fi
# File recovery syncs at every step, which a disk would make slow.
[[ ! -d /dev/shm ]] || export TMPDIR=/dev/shm

targets=("$@")
(($#)) || mapfile -t targets < <(cargo +nightly fuzz list)
for target in "${targets[@]}"; do
    echo "==== $target"
    mkdir -p "corpus/$target"
    cargo +nightly fuzz run --codegen-units 8 "$target" "corpus/$target" "seeds/$target" -- \
        -max_total_time="$seconds" -timeout=10 -close_fd_mask=2 -verbosity=0 -print_final_stats=1
done
