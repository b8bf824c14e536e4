#!/usr/bin/env bash
# wal2json-names.sh FOLDER
# Gives the walfeed.so in FOLDER the names under which it writes wal2json's formats.
# They are links, because the server would load a copy as a second library.
set -euo pipefail

ln -sfn walfeed.so "$1/walfeed_wal2json.so"
# The server finds this one only when dynamic_library_path names its folder.
install -d -m 755 "$1/walfeed_takeover"
ln -sfn ../walfeed.so "$1/walfeed_takeover/wal2json.so"
