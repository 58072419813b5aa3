ENTRY(start)
SECTIONS {
  . = 0x100000;
  .all : { *(.text.first) *(.text*) *(.rodata*) *(.data*) *(.bss*) }
  /DISCARD/ : { *(*) }
}
