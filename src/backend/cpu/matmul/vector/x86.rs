//! The vectors of AVX2 and AVX-512.

use super::{Vector, bf16, f16};
use std::arch::x86_64::*;

pub type Avx2 = __m256;
pub type Avx512 = __m512;

#[inline]
#[target_feature(enable = "avx2")]
fn first_lanes(count: usize) -> __m256i {
    _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
}

vector! { Avx2, 8,
    fn splat(value: f32) -> Self { _mm256_set1_ps(value) }
    fn load(from: *const f32) -> Self { _mm256_loadu_ps(from) }
    fn load_bf16(from: *const bf16) -> Self {
        _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()))))
    }
    fn load_f16(from: *const f16) -> Self { _mm256_cvtph_ps(_mm_loadu_si128(from.cast())) }
    fn store(self, to: *mut f32) { _mm256_storeu_ps(to, self) }
    fn load_first(from: *const f32, count: usize) -> Self { _mm256_maskload_ps(from, first_lanes(count)) }
    fn store_first(self, to: *mut f32, count: usize) { _mm256_maskstore_ps(to, first_lanes(count), self) }
    fn add(self, other: Self) -> Self { _mm256_add_ps(self, other) }
    fn add_product(self, a: Self, b: Self) -> Self { _mm256_fmadd_ps(a, b, self) }
    fn sum(self) -> f32 {
        let halves = _mm_add_ps(_mm256_castps256_ps128(self), _mm256_extractf128_ps::<1>(self));
        std::mem::transmute::<__m128, super::Portable>(halves).sum()
    }
}

vector! { Avx512, 16,
    fn splat(value: f32) -> Self { _mm512_set1_ps(value) }
    fn load(from: *const f32) -> Self { _mm512_loadu_ps(from) }
    fn load_bf16(from: *const bf16) -> Self {
        _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()))))
    }
    fn load_f16(from: *const f16) -> Self { _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())) }
    fn store(self, to: *mut f32) { _mm512_storeu_ps(to, self) }
    fn load_first(from: *const f32, count: usize) -> Self { _mm512_maskz_loadu_ps(!(!0u32 << count) as u16, from) }
    fn store_first(self, to: *mut f32, count: usize) { _mm512_mask_storeu_ps(to, !(!0u32 << count) as u16, self) }
    fn add(self, other: Self) -> Self { _mm512_add_ps(self, other) }
    fn add_product(self, a: Self, b: Self) -> Self { _mm512_fmadd_ps(a, b, self) }
    fn sum(self) -> f32 { _mm512_reduce_add_ps(self) }
}

/// AVX-512 whose factors hold two bfloat16 values in each lane. One instruction adds both products to a float32.
#[derive(Clone, Copy)]
pub struct Pairs(Avx512);

vector! { Pairs, 16,
    fn splat(value: f32) -> Self { Pairs(Avx512::splat(value)) }
    fn load(from: *const f32) -> Self { Pairs(Avx512::load(from)) }
    fn load_bf16(from: *const bf16) -> Self { Pairs(Avx512::load_bf16(from)) }
    fn load_f16(from: *const f16) -> Self { Pairs(Avx512::load_f16(from)) }
    fn store(self, to: *mut f32) { self.0.store(to) }
    fn load_first(from: *const f32, count: usize) -> Self { Pairs(Avx512::load_first(from, count)) }
    fn store_first(self, to: *mut f32, count: usize) { self.0.store_first(to, count) }
    fn add(self, other: Self) -> Self { Pairs(self.0.add(other.0)) }
    fn add_product(self, a: Self, b: Self) -> Self {
        let [a, b] = std::mem::transmute::<[Self; 2], [__m512bh; 2]>([a, b]);
        Pairs(_mm512_dpbf16_ps(self.0, a, b))
    }
    fn sum(self) -> f32 { self.0.sum() }
}

/// Whether [`Pairs`] doubles the speed, as on AMD's cores. Intel's have the instruction, but it is slower there
/// than two float32 multiply-adds.
pub fn pairs_are_fast() -> bool {
    static ARE_FAST: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        #[allow(unused_unsafe)]
        // SAFETY: every x86-64 processor has the instruction.
        let vendor = unsafe { __cpuid(0) }.ebx.to_le_bytes();
        is_x86_feature_detected!("avx512bf16") && &vendor == b"Auth"
    });
    *ARE_FAST
}
