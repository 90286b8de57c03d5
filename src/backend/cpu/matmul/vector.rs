//! The few vector operations that a matrix product needs, once per instruction set.

use crate::tensor::Element;
use half::{bf16, f16};

/// # Safety
/// Every method needs a processor with the type's instruction set, and pointers valid for the lanes that it touches.
#[allow(clippy::missing_safety_doc)]
pub trait Vector: Copy {
    const LANES: usize;
    unsafe fn splat(value: f32) -> Self;
    unsafe fn load(from: *const f32) -> Self;
    unsafe fn load_bf16(from: *const bf16) -> Self;
    unsafe fn load_f16(from: *const f16) -> Self;
    unsafe fn store(self, to: *mut f32);
    /// Reads `count` lanes, at most `LANES`, and sets the others to 0.
    unsafe fn load_first(from: *const f32, count: usize) -> Self;
    unsafe fn store_first(self, to: *mut f32, count: usize);
    unsafe fn add(self, other: Self) -> Self;
    /// `self + a * b`.
    unsafe fn add_product(self, a: Self, b: Self) -> Self;
    unsafe fn sum(self) -> f32;
}

/// A type that operands are stored in. Whichever it is, sums are float32.
pub trait Stored: Element {
    /// Reads a vector's worth of values, and widens them.
    ///
    /// # Safety
    /// As for [`Vector::load`].
    unsafe fn load<V: Vector>(from: *const Self) -> V;

    /// # Safety
    /// As for [`Vector::load_first`].
    #[inline(always)]
    unsafe fn load_first<V: Vector>(from: *const Self, count: usize) -> V {
        let mut padded = [Self::zeroed(); 16];
        // SAFETY: the caller's promise, and no vector has more than 16 lanes.
        unsafe {
            if size_of::<Self>() == size_of::<f32>() {
                return V::load_first(from.cast(), count);
            }
            padded.as_mut_ptr().copy_from_nonoverlapping(from, count);
            Self::load(padded.as_ptr())
        }
    }
}

macro_rules! stored {
    ($($type:ty: $load:ident),+) => {$(
        impl Stored for $type {
            #[inline(always)]
            unsafe fn load<V: Vector>(from: *const Self) -> V {
                // SAFETY: the caller's promise.
                unsafe { V::$load(from) }
            }
        }
    )+};
}

stored!(f32: load, bf16: load_bf16, f16: load_f16);

macro_rules! vector {
    ($type:ty, $lanes:literal, $(fn $name:ident($($parameters:tt)*) $(-> $result:ty)? $body:block)+) => {
        impl Vector for $type {
            const LANES: usize = $lanes;
            $(
                #[inline(always)]
                #[allow(unused_unsafe)]
                unsafe fn $name($($parameters)*) $(-> $result)? {
                    // SAFETY: the caller keeps the trait's contract.
                    unsafe { $body }
                }
            )+
        }
    };
}

/// Plain Rust that compiles to NEON on Arm and to SSE2 on x86, where a fused multiply-add would be a library call.
pub type Portable = [f32; 4];

vector! { Portable, 4,
    fn splat(value: f32) -> Self { [value; 4] }
    fn load(from: *const f32) -> Self { from.cast::<Self>().read() }
    fn load_bf16(from: *const bf16) -> Self {
        from.cast::<[u16; 4]>().read().map(|bits| f32::from_bits(u32::from(bits) << 16))
    }
    fn load_f16(from: *const f16) -> Self { from.cast::<[f16; 4]>().read().map(Element::cast) }
    fn store(self, to: *mut f32) { to.cast::<Self>().write(self) }
    fn load_first(from: *const f32, count: usize) -> Self {
        std::array::from_fn(|i| if i < count { *from.add(i) } else { 0.0 })
    }
    fn store_first(self, to: *mut f32, count: usize) { to.copy_from_nonoverlapping(self.as_ptr(), count) }
    fn add(self, other: Self) -> Self { std::array::from_fn(|i| self[i] + other[i]) }
    fn add_product(self, a: Self, b: Self) -> Self {
        let fused = cfg!(target_arch = "aarch64");
        std::array::from_fn(|i| if fused { a[i].mul_add(b[i], self[i]) } else { self[i] + a[i] * b[i] })
    }
    fn sum(self) -> f32 { (self[0] + self[2]) + (self[1] + self[3]) }
}

#[cfg(target_arch = "x86_64")]
pub mod x86 {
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
}
