#!/bin/sh
# Builds `app` and records `perf.data` beside this script. Needs gcc and perf, and root for unshare.
# It works in /tmp/demo under the host name "demo", so neither file describes your machine's folders.
# The code starts at 0x1150, since the manual looks up addresses from there on.
set -eu
cd "$(dirname "$0")"
unshare --mount --uts sh -eu -c '
    hostname demo
    mount -t tmpfs tmpfs /tmp
    mkdir /tmp/demo
    cp app.c /tmp/demo
    (
        cd /tmp/demo
        gcc -O0 -g -fno-omit-frame-pointer -nostdlib -static-pie \
            -Wl,--build-id,-Ttext=0x1150 app.c -o app
        perf record -q -N -e cpu-clock:u -F 249 -g --buildid-mmap -o perf.data ./app
    )
    cp /tmp/demo/app /tmp/demo/perf.data .
    chmod a+r perf.data
'
