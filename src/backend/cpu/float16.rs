//! Converts rows between float16 and float32 with the instructions for it, which compilers do not choose by themselves.
//! Every processor with AVX2 or NEON has them.

use super::simd::{Level, level};
use crate::tensor::DType;

#[inline(always)]
pub fn converts(from: DType, to: DType) -> bool {
    matches!((from, to), (DType::F16, DType::F32) | (DType::F32, DType::F16)) && level() != Level::Portable
}

/// Converts 8 values or more, between two dtypes that [`converts`] accepts. The last 8 overlap those before.
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx,f16c"))]
pub unsafe fn convert_row<S, T>(from: *const S, to: *mut T, length: usize) {
    for at in (0..length.div_ceil(8)).map(|piece| (8 * piece).min(length - 8)) {
        // SAFETY: the piece lies inside both rows.
        unsafe { convert_eight(from.add(at), to.add(at)) };
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn convert_eight<S, T>(from: *const S, to: *mut T) {
    use std::arch::x86_64::*;
    // SAFETY: the caller gives two such pieces, on a processor with F16C.
    unsafe {
        if size_of::<S>() == 2 {
            _mm256_storeu_ps(to.cast(), _mm256_cvtph_ps(_mm_loadu_si128(from.cast())));
        } else {
            _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm256_loadu_ps(from.cast())));
        }
    }
}

#[cfg(target_arch = "aarch64")]
#[inline(always)]
unsafe fn convert_eight<S, T>(from: *const S, to: *mut T) {
    use std::arch::aarch64::*;
    use std::arch::asm;
    // SAFETY: the caller gives two such pieces, and the assembly touches only its registers.
    unsafe {
        if size_of::<S>() == 2 {
            let (low, high);
            asm!("fcvtl {0:v}.4s, {2:v}.4h", "fcvtl2 {1:v}.4s, {2:v}.8h", out(vreg) low, lateout(vreg) high,
                in(vreg) vld1q_u16(from.cast()), options(pure, nomem, nostack));
            vst1q_f32_x2(to.cast(), float32x4x2_t(low, high));
        } else {
            let (float32x4x2_t(low, high), halves) = (vld1q_f32_x2(from.cast()), &mut vdupq_n_u16(0));
            asm!("fcvtn {0:v}.4h, {1:v}.4s", "fcvtn2 {0:v}.8h, {2:v}.4s", out(vreg) *halves, in(vreg) low,
                in(vreg) high, options(pure, nomem, nostack));
            vst1q_u16(to.cast(), *halves);
        }
    }
}
