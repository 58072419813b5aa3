/* Just enough of Linux to run one static, single-threaded program on Bochs's bare machine, so that
 * the kernel tests run as the very machine code that users get.
 *
 * The program runs in ring 0, and addresses are physical. Pages are present only while mapped, so
 * guard pages work. There are no interrupt handlers: any fault stops Bochs, which logs the
 * registers.
 *
 *   1 MiB   this          4 MiB    the program       48 MiB   its file     64 MiB   mmap's pages
 *   2 MiB   page tables   32 MiB   brk; its stack    62 MiB   arguments    512 MiB  the end
 */
#include <asm/unistd.h>
#include <elf.h>
#include <errno.h>
#include <stdint.h>

enum { MIB = 1 << 20, PAGE = 4096, PRESENT = 3, MAPPED = 1 << 9 };
enum { TABLES = 2 * MIB, HEAP = 32 * MIB, STACK = 48 * MIB, FILE_START = 48 * MIB };
enum { ARGUMENTS = 62 * MIB, POOL = 64 * MIB, END = 512 * MIB, DISK_BYTES = 12 * MIB };

/* NOLINTBEGIN(performance-no-int-to-ptr): here an address is a number */

static uint64_t* const pages = (uint64_t*)TABLES;

static void print(uint16_t port, const char* text, uint64_t bytes) {
  __asm__ volatile("rep outsb" : "+S"(text), "+c"(bytes) : "d"(port) : "memory");
}

static void set_register(uint32_t number, uint64_t value) {
  __asm__ volatile("wrmsr" : : "c"(number), "a"((uint32_t)value), "d"((uint32_t)(value >> 32)));
}

static void copy(uint64_t to, const void* from, uint64_t bytes) {
  __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(bytes) : : "memory");
}

static void clear(uint64_t to, uint64_t bytes) {
  __asm__ volatile("rep stosb" : "+D"(to), "+c"(bytes) : "a"(0) : "memory");
}

static void set_pages(uint64_t start, uint64_t bytes, uint64_t flags) {
  for (uint64_t at = start; at < start + bytes; at += PAGE) {
    pages[at / PAGE] = at | flags;
    __asm__ volatile("invlpg (%0)" : : "r"(at) : "memory");
  }
}

static int64_t map(uint64_t bytes) {
  for (uint64_t start = POOL, at = POOL; at < END; at += PAGE) {
    if (pages[at / PAGE] & MAPPED) {
      start = at + PAGE;
    } else if (at + PAGE - start >= bytes) {
      set_pages(start, bytes, MAPPED | PRESENT);
      clear(start, at + PAGE - start);
      return (int64_t)start;
    }
  }
  return -ENOMEM;
}

static void finish(uint64_t status) {
  print(0xE9, status == 0 ? "\nexited: well\n" : "\nexited: badly", 14);
  print(0x8900, "Shutdown", 8);
}

int64_t system_call(uint64_t a, uint64_t b, uint64_t c, uint64_t number) {
  static uint64_t heap_end = HEAP;
  switch (number) {
    case __NR_write: print(0xE9, (const char*)b, c); return (int64_t)c;
    case __NR_brk: heap_end = a >= HEAP && a < HEAP + 8 * MIB ? a : heap_end; return heap_end;
    case __NR_mmap: return map(b);
    case __NR_munmap: set_pages(a, b, 0); return 0;
    case __NR_mprotect: set_pages(a, b, MAPPED | (c != 0 ? PRESENT : 0)); return 0;
    case __NR_arch_prctl: set_register(0xC0000100, b); return 0; /* the thread's storage */
    case __NR_getcwd: copy(a, "/", 2); return 2;
    case __NR_clock_gettime: clear(b, 16); return 0;
    case __NR_futex: return 0;
    case __NR_exit_group: finish(a); return 0;
    default: return -ENOSYS;
  }
}

/* The stack is the caller's, so this steps over its red zone. */
void enter(void);
__asm__(
    "enter: lea -128(%rsp), %rsp\n"
    "  push %rcx; push %rdi; push %rsi; push %rdx; push %r8; push %r9; push %r10\n"
    "  mov %rax, %rcx; call system_call\n"
    "  pop %r10; pop %r9; pop %r8; pop %rdx; pop %rsi; pop %rdi; pop %rcx\n"
    "  lea 128(%rsp), %rsp; jmp *%rcx\n");

static void use_small_pages(void) {
  uint64_t* directory = (uint64_t*)0x3000;
  directory[1] = 2 * MIB | 0x80 | PRESENT;
  set_pages(PAGE, POOL - PAGE, PRESENT);
  set_pages(POOL, END - POOL, 0);
  pages[0] = 0;
  for (uint64_t i = 0; i < END / (2 * MIB); ++i) directory[i] = (TABLES + i * PAGE) | PRESENT;
  __asm__ volatile("mov %0, %%cr3" : : "r"(0x1000UL) : "memory");
}

static void put_byte(uint16_t port, uint8_t byte) {
  __asm__ volatile("outb %0, %1" : : "a"(byte), "d"(port));
}

static uint8_t get_byte(uint16_t port) {
  uint8_t byte = 0;
  __asm__ volatile("inb %1, %0" : "=a"(byte) : "d"(port));
  return byte;
}

/* From the first ATA disk. Bochs's own way to load a file garbles one of more than 128 KiB. */
static void read_disk(uint64_t to, uint32_t sectors) {
  enum { DATA = 0x1F0, COUNT = 0x1F2, PLACE = 0x1F3, COMMAND = 0x1F7, READ = 0x20 };
  enum { BY_NUMBER = 0xE0, BUSY = 0x80, READY = 0x08 };
  for (uint32_t sector = 0; sector < sectors; ++sector) {
    put_byte(COUNT, 1);
    for (int i = 0; i < 4; ++i) put_byte(PLACE + i, (sector | (uint32_t)BY_NUMBER << 24) >> 8 * i);
    put_byte(COMMAND, READ);
    while ((get_byte(COMMAND) & (BUSY | READY)) != READY) continue;
    uint64_t words = 256;
    __asm__ volatile("rep insw" : "+D"(to), "+c"(words) : "d"((uint16_t)DATA) : "memory");
  }
}

static uint64_t load_program(void) {
  read_disk(FILE_START, DISK_BYTES / 512);
  const Elf64_Ehdr* file = (const Elf64_Ehdr*)FILE_START;
  const Elf64_Phdr* parts = (const Elf64_Phdr*)(FILE_START + file->e_phoff);
  for (int i = 0; i < file->e_phnum; ++i) {
    if (parts[i].p_type != PT_LOAD) continue;
    clear(parts[i].p_vaddr, parts[i].p_memsz);
    copy(parts[i].p_vaddr, (const char*)file + parts[i].p_offset, parts[i].p_filesz);
  }
  return file->e_entry;
}

/* Takes strings up to an empty one, and ends their list with a null. */
static uint64_t* push_strings(uint64_t* slot, const char** text) {
  while (**text != '\0') {
    *slot++ = (uint64_t)*text;
    while (*(*text)++ != '\0') {
    }
  }
  ++*text;
  *slot = 0;
  return slot + 1;
}

/* The arguments are a byte of XCR0, the program's own, and its environment. */
__attribute__((section(".text.first"))) void start(void) {
  use_small_pages();
  const char* text = (const char*)ARGUMENTS;
  __asm__ volatile("xsetbv" : : "c"(0), "a"((uint32_t)(uint8_t)*text++), "d"(0));
  set_register(0xC0000081, 8UL << 32);
  set_register(0xC0000082, (uint64_t)enter);

  uint64_t* stack = (uint64_t*)(STACK - PAGE);
  uint64_t* slot = push_strings(stack + 1, &text);
  stack[0] = slot - stack - 2;
  const uint64_t facts[] = {AT_PAGESZ, PAGE, AT_RANDOM, FILE_START, AT_NULL, 0};
  copy((uint64_t)push_strings(slot, &text), facts, sizeof facts);
  __asm__ volatile("mov %0, %%rsp; xor %%edx, %%edx; jmp *%1"
                   :
                   : "S"(stack), "a"(load_program())
                   : "memory");
}

/* NOLINTEND(performance-no-int-to-ptr) */
