# A floppy's boot sector: from real mode straight to 64 bits, and into system.c at 1 MiB.
  .code16
  .globl _start
_start:
  cli
  cld
  xor %ax, %ax
  mov %ax, %ds
  mov %ax, %es
  mov $2, %al                 # the A20 gate
  out %al, $0x92

  mov $0x1000, %di            # three page tables, which map the first 2 MiB as they are
  mov $0x3000, %cx
  xor %al, %al
  rep stosb
  movw $0x2003, 0x1000
  movw $0x3003, 0x2000
  movw $0x0083, 0x3000
  mov $0x1000, %eax
  mov %eax, %cr3

  mov $0x40620, %eax          # PAE, SSE and XSAVE
  mov %eax, %cr4
  mov $0xC0000080, %ecx       # EFER: long mode, and the syscall instruction
  rdmsr
  or $0x101, %eax
  wrmsr
  lgdt descriptor
  mov $0x80010033, %eax       # paging, write protection, the FPU and protected mode
  mov %eax, %cr0
  ljmp $8, $long_mode

  .code64
long_mode:
  mov $0x200000, %esp
  mov $0x100000, %eax
  call *%rax

  .balign 8
segments:
  .quad 0, 0x00209A0000000000, 0x0000920000000000
descriptor:
  .word 23
  .long segments

  .org 510
  .word 0xAA55
