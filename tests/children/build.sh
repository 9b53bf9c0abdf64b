#!/bin/sh
# build.sh FOLDER: builds faults.c for Windows, as the tests under Wine have no compiler.
set -eu
mkdir -p "$1"
x86_64-w64-mingw32-gcc -O0 -shared -o "$1/faults.dll" "$(dirname "$0")/faults.c"
x86_64-w64-mingw32-gcc -O0 -DPROGRAM -o "$1/faults.exe" "$(dirname "$0")/faults.c"
