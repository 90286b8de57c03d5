//! The integer vector operations that a quantised product needs, once per instruction set.
//!
//! A lane holds four bytes: the codes of four neighbouring weights of one row, or four inputs.

use crate::backend::cpu::matmul::vector::{Portable, Vector};

/// 1.5 × 2²³. Add a small integer to this float's bits, and the float grows by that integer. So a sum that starts
/// from these bits needs no conversion, which saves one instruction in eleven.
pub const FLOAT_START: f32 = 12_582_912.0;

/// # Safety
/// Every method needs a processor with the type's instruction set, and pointers valid for the lanes that it touches.
#[allow(clippy::missing_safety_doc)]
pub trait Bytes: Copy {
    type Floats: Vector;
    /// Running dot products.
    type Sums: Copy;
    /// Whether 8-bit codes must have 128 taken off first, since the instructions cannot take all of 0 to 255.
    const CENTERS: bool;

    unsafe fn splat(word: u32) -> Self;
    unsafe fn load(from: *const u8) -> Self;
    /// One byte for each lane, as a float.
    unsafe fn widen(from: *const u8) -> Self::Floats;
    unsafe fn and(self, mask: u32) -> Self;
    unsafe fn xor(self, other: Self) -> Self;
    /// To the right, or with a negative count to the left.
    unsafe fn shift(self, count: i32) -> Self;
    unsafe fn start(from: u32) -> Self::Sums;
    /// Adds each lane's four products of codes with signed inputs. `quad` counts the calls for a block.
    unsafe fn add_dots<const BITS: usize>(sums: Self::Sums, codes: Self, inputs: Self, quad: usize) -> Self::Sums;
    /// The sums' bits as floats.
    unsafe fn floats(sums: Self::Sums) -> Self::Floats;

    /// `(sums - FLOAT_START) * scale`, given `excess = -FLOAT_START * scale`. It needs a fused multiply-add.
    #[inline(always)]
    unsafe fn scaled(sums: Self::Sums, scale: f32, excess: f32) -> Self::Floats {
        // SAFETY: the caller keeps the trait's contract.
        unsafe { Self::Floats::splat(excess).add_product(Self::floats(sums), Self::Floats::splat(scale)) }
    }
}

macro_rules! methods {
    ($(fn $name:ident$(<const $generic:ident>)?($($parameters:tt)*) -> $result:ty $body:block)+) => {$(
        #[inline(always)]
        #[allow(unused_unsafe)]
        unsafe fn $name$(<const $generic: usize>)?($($parameters)*) -> $result {
            // SAFETY: the caller keeps the trait's contract.
            unsafe { $body }
        }
    )+};
}

/// Plain Rust, for processors with no dot product of bytes.
#[derive(Clone, Copy)]
pub struct Plain([u32; 4]);

impl Bytes for Plain {
    type Floats = Portable;
    type Sums = [u32; 4];
    const CENTERS: bool = true;

    methods! {
        fn splat(word: u32) -> Self { Plain([word; 4]) }
        fn load(from: *const u8) -> Self { Plain(from.cast::<[u32; 4]>().read_unaligned()) }
        fn widen(from: *const u8) -> Portable { from.cast::<[u8; 4]>().read().map(f32::from) }
        fn and(self, mask: u32) -> Self { Plain(self.0.map(|lane| lane & mask)) }
        fn xor(self, other: Self) -> Self { Plain(std::array::from_fn(|i| self.0[i] ^ other.0[i])) }
        fn shift(self, count: i32) -> Self {
            Plain(self.0.map(|lane| if count < 0 { lane << -count } else { lane >> count }))
        }
        fn start(from: u32) -> [u32; 4] { [from; 4] }
        fn add_dots<const BITS>(sums: [u32; 4], codes: Self, inputs: Self, _quad: usize) -> [u32; 4] {
            let [codes, inputs] = [codes.0, inputs.0].map(bytemuck::cast::<_, [i8; 16]>);
            let product = |i: usize| i32::from(i16::from(codes[i]) * i16::from(inputs[i]));
            std::array::from_fn(|i| sums[i].wrapping_add_signed((4 * i..4 * i + 4).map(product).sum()))
        }
        fn floats(sums: [u32; 4]) -> Portable { sums.map(f32::from_bits) }
        fn scaled(sums: [u32; 4], scale: f32, _excess: f32) -> Portable {
            Self::floats(sums).map(|sum| (sum - FLOAT_START) * scale)
        }
    }
}

#[cfg(target_arch = "aarch64")]
pub mod arm {
    use super::{Bytes, Plain, Portable};
    use std::arch::aarch64::*;

    #[derive(Clone, Copy)]
    pub struct NeonDots(uint32x4_t);

    impl Bytes for NeonDots {
        type Floats = Portable;
        type Sums = uint32x4_t;
        const CENTERS: bool = true;

        methods! {
            fn splat(word: u32) -> Self { Self(vdupq_n_u32(word)) }
            fn load(from: *const u8) -> Self { Self(vreinterpretq_u32_u8(vld1q_u8(from))) }
            fn widen(from: *const u8) -> Portable { Plain::widen(from) }
            fn and(self, mask: u32) -> Self { Self(vandq_u32(self.0, vdupq_n_u32(mask))) }
            fn xor(self, other: Self) -> Self { Self(veorq_u32(self.0, other.0)) }
            fn shift(self, count: i32) -> Self { Self(vshlq_u32(self.0, vdupq_n_s32(-count))) }
            fn start(from: u32) -> uint32x4_t { vdupq_n_u32(from) }
            fn add_dots<const BITS>(sums: uint32x4_t, codes: Self, inputs: Self, _quad: usize) -> uint32x4_t {
                sdot(sums, codes.0, inputs.0)
            }
            fn floats(sums: uint32x4_t) -> Portable { bytemuck::cast(sums) }
        }
    }

    /// Rust has no stable intrinsic for this instruction.
    #[inline]
    #[target_feature(enable = "dotprod")]
    fn sdot(mut sums: uint32x4_t, a: uint32x4_t, b: uint32x4_t) -> uint32x4_t {
        // SAFETY: it touches only these registers.
        unsafe {
            std::arch::asm!("sdot {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) sums, in(vreg) a, in(vreg) b,
                options(pure, nomem, nostack, preserves_flags));
        }
        sums
    }
}

#[cfg(target_arch = "x86_64")]
pub mod x86 {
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
}
