//! Dot products of bytes with AVX2 and AVX-512.

use super::Bytes;
use std::arch::x86_64::*;

#[derive(Clone, Copy)]
pub struct Avx512Vnni(pub __m512i);

impl Bytes for Avx512Vnni {
    type Floats = __m512;
    type Sums = __m512i;
    const CENTERS: bool = false;

    methods! {
        fn splat(word: u32) -> Self { Self(Self::start(word)) }
        fn load(from: *const u8) -> Self { Self(_mm512_loadu_si512(from.cast())) }
        fn widen(from: *const u8) -> __m512 { _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast()))) }
        fn and(self, mask: u32) -> Self { Self(_mm512_and_si512(self.0, Self::splat(mask).0)) }
        fn xor(self, other: Self) -> Self { Self(_mm512_xor_si512(self.0, other.0)) }
        fn shift(self, count: i32) -> Self {
            let by = Self::splat(count.unsigned_abs()).0;
            Self(if count < 0 { _mm512_sllv_epi32(self.0, by) } else { _mm512_srlv_epi32(self.0, by) })
        }
        fn start(from: u32) -> __m512i { _mm512_set1_epi32(from as i32) }
        fn add_dots<const BITS>(sums: __m512i, codes: Self, inputs: Self, _quad: usize) -> __m512i {
            _mm512_dpbusd_epi32(sums, codes.0, inputs.0)
        }
        fn floats(sums: __m512i) -> __m512 { _mm512_castsi512_ps(sums) }
    }
}

/// Without `VNNI`, products are summed in 16 bits for as long as they cannot overflow, and only then widened.
#[derive(Clone, Copy)]
pub struct Avx2<const VNNI: bool>(__m256i);

impl<const VNNI: bool> Bytes for Avx2<VNNI> {
    type Floats = __m256;
    type Sums = (__m256i, __m256i);
    const CENTERS: bool = !VNNI;

    methods! {
        fn splat(word: u32) -> Self { Self(_mm256_set1_epi32(word as i32)) }
        fn load(from: *const u8) -> Self { Self(_mm256_loadu_si256(from.cast())) }
        fn widen(from: *const u8) -> __m256 { _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64(from.cast()))) }
        fn and(self, mask: u32) -> Self { Self(_mm256_and_si256(self.0, Self::splat(mask).0)) }
        fn xor(self, other: Self) -> Self { Self(_mm256_xor_si256(self.0, other.0)) }
        fn shift(self, count: i32) -> Self {
            let by = Self::splat(count.unsigned_abs()).0;
            Self(if count < 0 { _mm256_sllv_epi32(self.0, by) } else { _mm256_srlv_epi32(self.0, by) })
        }
        fn start(from: u32) -> Self::Sums { (Self::splat(from).0, _mm256_setzero_si256()) }
        fn add_dots<const BITS>(sums: Self::Sums, codes: Self, inputs: Self, quad: usize) -> Self::Sums {
            let ((wide, narrow), Self(codes), Self(inputs)) = (sums, codes, inputs);
            if VNNI {
                return (_mm256_dpbusd_avx_epi32(wide, codes, inputs), narrow);
            }
            // The first factor must be unsigned, so a centred code hands its sign to the input.
            let narrow = _mm256_add_epi16(narrow, match BITS {
                8 => _mm256_maddubs_epi16(_mm256_abs_epi8(codes), _mm256_sign_epi8(inputs, codes)),
                _ => _mm256_maddubs_epi16(codes, inputs),
            });
            // A quad adds up to 2 × 127 × 2^BITS.
            if !(quad + 1).is_multiple_of((128usize >> BITS).max(1)) {
                return (wide, narrow);
            }
            (_mm256_add_epi32(wide, _mm256_madd_epi16(narrow, _mm256_set1_epi16(1))), _mm256_setzero_si256())
        }
        fn floats(sums: Self::Sums) -> __m256 { _mm256_castsi256_ps(sums.0) }
    }
}
