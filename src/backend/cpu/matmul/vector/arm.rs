//! The vectors of 64-bit Arm. Where Rust has no stable intrinsic for an instruction, it is written in assembly.

use super::{Vector, bf16, f16};
use std::arch::aarch64::*;
use std::arch::asm;

pub type Neon = float32x4_t;

vector! { Neon, 4,
    fn splat(value: f32) -> Self { vdupq_n_f32(value) }
    fn load(from: *const f32) -> Self { vld1q_f32(from) }
    fn load_bf16(from: *const bf16) -> Self { vreinterpretq_f32_u32(vshll_n_u16::<16>(vld1_u16(from.cast()))) }
    fn load_f16(from: *const f16) -> Self {
        let widened;
        asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) widened, in(vreg) vld1_u16(from.cast()), options(pure, nomem, nostack));
        widened
    }
    fn store(self, to: *mut f32) { vst1q_f32(to, self) }
    fn load_first(from: *const f32, count: usize) -> Self {
        let zeros = vdupq_n_f32(0.0);
        let two = || vcombine_f32(vld1_f32(from), vdup_n_f32(0.0));
        match count {
            0 => zeros,
            1 => vld1q_lane_f32::<0>(from, zeros),
            2 => two(),
            3 => vld1q_lane_f32::<2>(from.add(2), two()),
            _ => Self::load(from),
        }
    }
    // A call to memcpy here would have a tile keep its sums on the stack.
    fn store_first(self, to: *mut f32, count: usize) {
        match count {
            0 => {}
            1 => vst1q_lane_f32::<0>(to, self),
            2 => vst1_f32(to, vget_low_f32(self)),
            3 => {
                vst1_f32(to, vget_low_f32(self));
                vst1q_lane_f32::<2>(to.add(2), self);
            }
            _ => self.store(to),
        }
    }
    fn add(self, other: Self) -> Self { vaddq_f32(self, other) }
    fn add_product(self, a: Self, b: Self) -> Self { vfmaq_f32(self, a, b) }
    fn sum(self) -> f32 { vaddvq_f32(self) }
    fn settled(self) -> Self {
        let mut value = self;
        asm!("// {:v}", inout(vreg) value, options(nostack, preserves_flags));
        value
    }
}

/// NEON whose factors hold two bfloat16 values in each lane. One instruction adds both products to a float32.
#[derive(Clone, Copy)]
pub struct Pairs(Neon);

vector! { Pairs, 4,
    fn splat(value: f32) -> Self { Pairs(Neon::splat(value)) }
    fn load(from: *const f32) -> Self { Pairs(Neon::load(from)) }
    fn load_bf16(from: *const bf16) -> Self { Pairs(Neon::load_bf16(from)) }
    fn load_f16(from: *const f16) -> Self { Pairs(Neon::load_f16(from)) }
    fn store(self, to: *mut f32) { self.0.store(to) }
    fn load_first(from: *const f32, count: usize) -> Self { Pairs(Neon::load_first(from, count)) }
    fn store_first(self, to: *mut f32, count: usize) { self.0.store_first(to, count) }
    fn add(self, other: Self) -> Self { Pairs(self.0.add(other.0)) }
    fn add_product(self, a: Self, b: Self) -> Self {
        let mut sums = self.0;
        asm!(".arch_extension bf16", "bfdot {:v}.4s, {:v}.8h, {:v}.8h", inout(vreg) sums, in(vreg) a.0, in(vreg) b.0,
            options(pure, nomem, nostack, preserves_flags));
        Pairs(sums)
    }
    fn add_multiple(self, factor: f32, b: Self) -> Self {
        let mut sums = self.0;
        asm!(".arch_extension bf16", "bfdot {:v}.4s, {:v}.8h, {:v}.2h[0]", inout(vreg) sums, in(vreg) b.0, in(vreg) factor,
            options(pure, nomem, nostack, preserves_flags));
        Pairs(sums)
    }
    fn sum(self) -> f32 { self.0.sum() }
}

/// Whether [`Pairs`] gains. Arm's own cores issue it as often as a float32 multiply-add. Apple's are not known to.
pub fn pairs_are_fast() -> bool {
    !cfg!(target_vendor = "apple") && std::arch::is_aarch64_feature_detected!("bf16")
}
