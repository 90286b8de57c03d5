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

    /// Four inputs, as `add_dots` takes them.
    #[inline(always)]
    unsafe fn inputs(quad: u32) -> Self {
        // SAFETY: the caller keeps the trait's contract.
        unsafe { Self::splat(quad) }
    }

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
pub mod arm;
#[cfg(target_arch = "x86_64")]
pub mod x86;
