// 16-bit conversions and the tensor cores' instructions, after the PTX manual's account of which lane holds what.

#include <cmath>

#include "threads.h"

extern "C" float emulatorWidenHalf(unsigned short bits) {
  const unsigned exponent = bits >> 10 & 31, fraction = bits & 1023;
  const float size = exponent == 0 ? fraction * 0x1p-24f
                                   : __builtin_bit_cast(float, (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13);
  return bits >> 15 ? -size : size;
}

// To the nearest, and a tie to even.
extern "C" unsigned short emulatorNarrow(float value, bool isBrain) {
  const unsigned bits = __builtin_bit_cast(unsigned, value), sign = bits >> 16 & 0x8000, size = bits & 0x7fffffff;
  if (value != value) return 0x7fff;
  if (isBrain) return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  if (fabsf(value) >= 65520) return sign | 0x7c00;
  if (fabsf(value) < 0x1p-14f) return sign | unsigned(rintf(fabsf(value) * 0x1p24f));
  return sign | ((size + 0xfff + (size >> 13 & 1)) >> 13) - (112 << 10);
}

// mma.m16n8k16. Lanes come in groups of 4, and a register holds two neighbours along k. Member m of group g has:
//   of A, rows g and g + 8 at k = 2m, then the same rows at k = 2m + 8
//   of B, column g at k = 2m and at k = 2m + 8
//   of the sums, columns 2m and 2m + 1 of row g, then of row g + 8
extern "C" void emulatorMultiplyFragments(float (&sums)[4], const unsigned (&operands)[6], bool isBrain) {
  const Offers& lanes = emulatorMeetWarp(operands, sizeof operands);
  const unsigned group = emulatorLane() / 4, member = emulatorLane() % 4;
  for (unsigned k = 0; k < 16; k++) {
    const auto at = [&](unsigned ofGroup, unsigned slot) {
      return widen16(lanes[ofGroup * 4 + k % 8 / 2][slot] >> (k % 2 * 16), isBrain);
    };
    const float rows[2] = {at(group, k / 8 * 2), at(group, k / 8 * 2 + 1)};
    const float columns[2] = {at(2 * member, 4 + k / 8), at(2 * member + 1, 4 + k / 8)};
    for (unsigned i = 0; i < 4; i++) sums[i] += rows[i / 2] * columns[i % 2];
  }
}

// ldmatrix.x4. Lane 8i + r names row r of matrix i, which is 16 aligned bytes. Member m of group g gets elements 2m
// and 2m + 1 of each matrix's row g, or with `transpose`, of its column g.
extern "C" void emulatorLoadFragments(unsigned (&fragments)[4], const void* row, bool transpose) {
  if (uintptr_t(row) % 16 != 0) __builtin_trap();
  const Offers& rows = emulatorMeetWarp(row, 16);
  const unsigned group = emulatorLane() / 4, member = emulatorLane() % 4;
  for (unsigned i = 0; i < 4; i++) {
    const auto at = [&](unsigned r, unsigned c) { return rows[8 * i + r][c / 2] >> (c % 2 * 16) & 0xffff; };
    fragments[i] = transpose ? at(2 * member, group) | at(2 * member + 1, group) << 16 : rows[8 * i + group][member];
  }
}
