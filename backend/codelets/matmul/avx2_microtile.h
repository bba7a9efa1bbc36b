// The one piece of assembly: the unrolled loop of a microtile of five or six rows by two vectors, which is where most
// models spend most of their time. From the same loop in C, gcc makes one that also shuffles the sums between
// registers, and runs several per cent slower.
#pragma once

#include "backend/codelets/lookahead.h"

#define HAS_ASSEMBLED_TILE (LANES == 8)
#if HAS_ASSEMBLED_TILE

// clang-format off
#define TILE_ROW(address, left, right) \
    "vbroadcastss 4*\\k+" address ", %%ymm14\n" \
    "vfmadd231ps %%ymm12, %%ymm14, %" #left "\n" \
    "vfmadd231ps %%ymm13, %%ymm14, %" #right "\n"

// b is in rdx, and the address to prefetch in rcx. Each round is eight steps of k, and moves rax on by `advance` until
// it reaches `end`.
#define TILE_LOOP(rows, advance, a0, a1, a2, a3, a4, a5) \
    "mov %[b], %%rdx\n" \
    "mov %[prefetch], %%rcx\n" \
    "1: prefetcht1 (%%rcx); prefetcht1 64(%%rcx)\n" \
    ".irp k, 0, 1, 2, 3, 4, 5, 6, 7\n" \
    "vmovups 64*\\k(%%rdx), %%ymm12\n" \
    "vmovups 64*\\k+32(%%rdx), %%ymm13\n" \
    TILE_ROW(a0, 0, 1) TILE_ROW(a1, 2, 3) TILE_ROW(a2, 4, 5) TILE_ROW(a3, 6, 7) TILE_ROW(a4, 8, 9) \
    ".if " #rows " == 6\n" TILE_ROW(a5, 10, 11) ".endif\n" \
    ".endr\n" \
    "add $512, %%rdx\n" \
    "add %[step], %%rcx\n" \
    "add $" #advance ", %%rax\n" \
    "cmp %[end], %%rax\n" \
    "jb 1b\n"

#define TILE_SUMS_5 "+x"(sums[0]), "+x"(sums[1]), "+x"(sums[2]), "+x"(sums[3]), "+x"(sums[4]), \
    "+x"(sums[5]), "+x"(sums[6]), "+x"(sums[7]), "+x"(sums[8]), "+x"(sums[9])
#define TILE_SUMS_6 TILE_SUMS_5, "+x"(sums[10]), "+x"(sums[11])
#define TILE_INPUTS [b] "rm"(b), [prefetch] "rm"(prefetch), [step] "rm"(step), [first] "rm"(first), [end] "rm"(end)
#define TILE_CLOBBERS "rax", "rcx", "rdx", "xmm12", "xmm13", "xmm14", "cc", "memory"

#define PACKED_TILE(rows) \
    __asm__("mov %[first], %%rax\n" \
            TILE_LOOP(rows, 32*rows, "0(%%rax)", "32(%%rax)", "64(%%rax)", "96(%%rax)", "128(%%rax)", "160(%%rax)") \
            : TILE_SUMS_##rows : TILE_INPUTS : TILE_CLOBBERS)

#define TABLED_TILE(rows) \
    __asm__("mov (%[table]), %%rsi; mov 8(%[table]), %%rdi; mov 16(%[table]), %%r8\n" \
            "mov 24(%[table]), %%r9; mov 32(%[table]), %%r10; mov 8*" #rows "-8(%[table]), %%r11\n" \
            "mov %[first], %%rax\n" \
            TILE_LOOP(rows, 32, "0(%%rsi,%%rax)", "0(%%rdi,%%rax)", "0(%%r8,%%rax)", "0(%%r9,%%rax)", \
                      "0(%%r10,%%rax)", "0(%%r11,%%rax)") \
            : TILE_SUMS_##rows : TILE_INPUTS, [table] "r"(table) \
            : TILE_CLOBBERS, "rsi", "rdi", "r8", "r9", "r10", "r11")
// clang-format on

// Both add one round or more. This one reads rows that are packed, as [rounds][rows][8], in [first, end).
INLINE void sum_packed_tile(int rows, Vec *sums, const float *first, const float *end, const float *b,
                            Lookahead *ahead) {
    int64_t step = MIN(ahead->step, 128), prefetch = ahead->at;
    if (rows == 6)
        PACKED_TILE(6);
    else
        PACKED_TILE(5);
    ahead->at += step * ((end - first) / (8 * rows));
}

// This one reads bytes [first, end) of each row in the table.
INLINE void sum_tabled_tile(int rows, Vec *sums, const float *const *table, int64_t first, int64_t end, const float *b,
                            Lookahead *ahead) {
    int64_t step = MIN(ahead->step, 128), prefetch = ahead->at;
    if (rows == 6)
        TABLED_TILE(6);
    else
        TABLED_TILE(5);
    ahead->at += step * ((end - first) / 32);
}

#endif
