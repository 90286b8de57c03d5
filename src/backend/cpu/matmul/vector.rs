//! The few vector operations that a matrix product needs, once per instruction set.

/// # Safety
/// Every method needs a processor with the type's instruction set, and pointers valid for the lanes that it touches.
#[allow(clippy::missing_safety_doc)]
pub trait Vector: Copy {
    const LANES: usize;
    unsafe fn splat(value: f32) -> Self;
    unsafe fn load(from: *const f32) -> Self;
    unsafe fn store(self, to: *mut f32);
    /// Reads `count` lanes, at most `LANES`, and sets the others to 0.
    unsafe fn load_first(from: *const f32, count: usize) -> Self;
    unsafe fn store_first(self, to: *mut f32, count: usize);
    unsafe fn add(self, other: Self) -> Self;
    /// `self + a * b`.
    unsafe fn add_product(self, a: Self, b: Self) -> Self;
    unsafe fn sum(self) -> f32;
}

/// Starts to load a cache line. Any address will do, valid or not.
#[inline(always)]
pub fn prefetch(_address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
    }
}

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
    use super::Vector;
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
        fn store(self, to: *mut f32) { _mm512_storeu_ps(to, self) }
        fn load_first(from: *const f32, count: usize) -> Self { _mm512_maskz_loadu_ps(!(!0u32 << count) as u16, from) }
        fn store_first(self, to: *mut f32, count: usize) { _mm512_mask_storeu_ps(to, !(!0u32 << count) as u16, self) }
        fn add(self, other: Self) -> Self { _mm512_add_ps(self, other) }
        fn add_product(self, a: Self, b: Self) -> Self { _mm512_fmadd_ps(a, b, self) }
        fn sum(self) -> f32 { _mm512_reduce_add_ps(self) }
    }
}
