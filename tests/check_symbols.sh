#!/bin/bash
# check_symbols.sh HEADER LIBRARY [ISA OBJECT...]
set -euo pipefail
header=$1 library=$2
shift 2

refuse() {
  [ -z "$2" ] || { printf '%s:\n%s\n' "$1" "$2"; exit 1; }
}

declared=$(grep -oP '^LOWBIT_API[^(]*\b\Klowbit_\w+(?=\()' "$header" | sort)
exported=$("${NM:-nm}" -D --defined-only "$library" | awk '$2 != "A" { sub(/@.*/, "", $3); print $3 }' | sort)
refuse "The exports differ from the header" "$(diff <(echo "$declared") <(echo "$exported"))"

needed=$(readelf -d "$library" | grep -oP 'NEEDED.*\[\K[^]]+')
refuse "The library needs more than the C and C++ runtimes" \
  "$(grep -vE '^(libc|libdl|libm|libpthread|libstdc\+\+|libc\+\+|libgcc_s)\.so|^ld-linux' <<<"$needed")"

[ $# -gt 0 ] || exit 0
isa=$1
shift
# The linker keeps any one copy of a shared inline function, so an instruction set's objects must
# define no code outside its namespace. Nor may they run code when the library is loaded.
symbols=$("${NM:-nm}" --defined-only --demangle "$@")
refuse "Code built for $isa could be linked into baseline code" \
  "$(grep -E '^\S+ [TW] ' <<<"$symbols" | grep -vE "^\S+ . ([^(]* )?lowbit::$isa::")"
refuse "Code built for $isa runs at load time" "$(grep _GLOBAL__sub_I <<<"$symbols")"
