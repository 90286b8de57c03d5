//! Intel's AMX: eight registers that each hold a small matrix, and instructions that multiply them.
//!
//! Rust has no stable intrinsics for it, and never uses these registers itself. A register's number is part of the
//! instruction, so it is a constant here.

use super::simd::{self, Level};
use std::arch::asm;
use std::sync::LazyLock;

/// The most rows that a register has, and the most 32-bit words in each.
pub const SIDE: usize = 16;

/// It goes with AVX-512, so a lower level turns it off.
#[inline]
pub fn is_usable() -> bool {
    static IS_GRANTED: LazyLock<bool> = LazyLock::new(request);
    simd::level() == Level::Avx512 && *IS_GRANTED
}

/// Linux saves these registers only for a process that has asked, and refuses on a processor without them.
#[cfg(target_os = "linux")]
fn request() -> bool {
    const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
    const XFEATURE_XTILEDATA: libc::c_long = 18;
    const BF16_TILE_AND_INT8: u32 = 1 << 22 | 1 << 24 | 1 << 25;
    // SAFETY: a processor with AVX-512 has this leaf, and the call takes no pointer.
    unsafe {
        std::arch::x86_64::__cpuid_count(7, 0).edx & BF16_TILE_AND_INT8 == BF16_TILE_AND_INT8
            && libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0
    }
}

#[cfg(not(target_os = "linux"))]
fn request() -> bool {
    false
}

/// This thread's registers, until it is dropped.
pub struct Registers(());

impl Registers {
    /// Gives each register its number of rows, and of words in a row.
    ///
    /// # Safety
    /// AMX must be usable, and the thread must have no other `Registers`.
    pub unsafe fn shaped(shapes: [[usize; 2]; 8]) -> Registers {
        let mut settings = [0u8; 64];
        settings[0] = 1;
        for (register, [rows, words]) in shapes.into_iter().enumerate() {
            (settings[48 + register], settings[16 + 2 * register]) = (rows as u8, 4 * words as u8);
        }
        // SAFETY: the caller's promise, and the instruction reads these 64 bytes.
        unsafe { asm!("ldtilecfg [{}]", in(reg) &settings, options(nostack, readonly, preserves_flags)) };
        Registers(())
    }

    #[inline(always)]
    pub fn zero<const R: u8>(&self) {
        // SAFETY: it touches only that register.
        unsafe { asm!("tilezero tmm{}", const R, options(nostack, nomem, preserves_flags)) }
    }

    /// # Safety
    /// The register's rows must be readable, `step` bytes apart.
    #[inline(always)]
    pub unsafe fn load<const R: u8>(&self, from: *const impl Sized, step: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            asm!("tileloadd tmm{}, [{} + {}]", const R, in(reg) from, in(reg) step,
                options(nostack, readonly, preserves_flags));
        }
    }

    /// The same, for rows that should not crowd others out of the first-level cache.
    ///
    /// # Safety
    /// As for [`Registers::load`].
    #[inline(always)]
    pub unsafe fn stream<const R: u8>(&self, from: *const impl Sized, step: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            asm!("tileloaddt1 tmm{}, [{} + {}]", const R, in(reg) from, in(reg) step,
                options(nostack, readonly, preserves_flags));
        }
    }

    /// # Safety
    /// The register's rows must be writable, `step` bytes apart.
    #[inline(always)]
    pub unsafe fn store<const R: u8>(&self, to: *mut impl Sized, step: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            asm!("tilestored [{} + {}], tmm{}", in(reg) to, in(reg) step, const R, options(nostack, preserves_flags))
        }
    }

    /// `C += A B` in float32, where a word of `A` or `B` is two steps of bfloat16.
    ///
    /// # Safety
    /// The three shapes must fit a product.
    #[inline(always)]
    pub unsafe fn add_pairs<const C: u8, const A: u8, const B: u8>(&self) {
        // SAFETY: the caller's promise.
        unsafe {
            asm!("tdpbf16ps tmm{}, tmm{}, tmm{}", const C, const A, const B, options(nostack, nomem, preserves_flags))
        }
    }

    /// `C += A B` in int32, where a word of `A` or `B` is four steps of signed bytes.
    ///
    /// # Safety
    /// As for [`Registers::add_pairs`].
    #[inline(always)]
    pub unsafe fn add_quads<const C: u8, const A: u8, const B: u8>(&self) {
        // SAFETY: the caller's promise.
        unsafe {
            asm!("tdpbssd tmm{}, tmm{}, tmm{}", const C, const A, const B, options(nostack, nomem, preserves_flags))
        }
    }
}

impl Drop for Registers {
    /// While they are in use, every switch of threads saves their 8 KiB.
    fn drop(&mut self) {
        // SAFETY: it touches only these registers.
        unsafe { asm!("tilerelease", options(nostack, nomem, preserves_flags)) }
    }
}
