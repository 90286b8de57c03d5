//! Dot products of bytes on Arm. Rust has no stable intrinsics for them.

use super::Bytes;
use std::arch::aarch64::*;
use std::arch::asm;

/// Needs the `dotprod` extension, whose bytes are all signed. With `I8MM`, that extension takes unsigned codes.
#[derive(Clone, Copy)]
pub struct NeonDots<const I8MM: bool>(pub uint32x4_t);

impl<const I8MM: bool> Bytes for NeonDots<I8MM> {
    type Floats = float32x4_t;
    type Sums = uint32x4_t;
    const CENTERS: bool = !I8MM;

    methods! {
        fn splat(word: u32) -> Self { Self(vdupq_n_u32(word)) }
        fn load(from: *const u8) -> Self { Self(vreinterpretq_u32_u8(vld1q_u8(from))) }
        fn widen(from: *const u8) -> float32x4_t {
            let bytes = vcreate_u8(from.cast::<u32>().read_unaligned().into());
            vcvtq_f32_u32(vmovl_u16(vget_low_u16(vmovl_u8(bytes))))
        }
        fn and(self, mask: u32) -> Self { Self(vandq_u32(self.0, vdupq_n_u32(mask))) }
        fn xor(self, other: Self) -> Self { Self(veorq_u32(self.0, other.0)) }
        fn shift(self, count: i32) -> Self { Self(vshlq_u32(self.0, vdupq_n_s32(-count))) }
        fn start(from: u32) -> uint32x4_t { vdupq_n_u32(from) }
        // The instructions take them from one lane, so a plain load will do.
        fn inputs(quad: u32) -> Self { Self(vsetq_lane_u32::<0>(quad, vdupq_n_u32(0))) }
        fn add_dots<const BITS>(sums: uint32x4_t, codes: Self, inputs: Self, _quad: usize) -> uint32x4_t {
            let mut sums = sums;
            if I8MM {
                asm!(".arch_extension i8mm", "usdot {:v}.4s, {:v}.16b, {:v}.4b[0]", inout(vreg) sums,
                    in(vreg) codes.0, in(vreg) inputs.0, options(nomem, nostack, preserves_flags));
            } else {
                asm!(".arch_extension dotprod", "sdot {:v}.4s, {:v}.16b, {:v}.4b[0]", inout(vreg) sums,
                    in(vreg) codes.0, in(vreg) inputs.0, options(nomem, nostack, preserves_flags));
            }
            sums
        }
        fn floats(sums: uint32x4_t) -> float32x4_t { vreinterpretq_f32_u32(sums) }
    }
}
