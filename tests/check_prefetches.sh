#!/bin/sh
# check_prefetches.sh OBJDUMP OBJECT...
# A compiler may drop a prefetch, and no result shows it. Lookups in large tables are then three
# times slower.
set -eu
objdump=$1
shift

checked=0
for object; do
  case $object in
    */decode.cpp.o | */bags.cpp.o | */bags_decoded.cpp.o | */bags_fused.cpp.o | */torchao.cpp.o)
      checked=$((checked + 1)) ;;
    *) continue ;;
  esac
  "$objdump" --disassemble "$object" | grep -Eq '[[:space:]](prefetcht0|prfm)[[:space:]]' ||
    { echo "$object prefetches nothing"; exit 1; }
done
[ "$checked" -gt 0 ] || { echo "No object looks rows up"; exit 1; }
