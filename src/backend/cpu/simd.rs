//! Chooses an instruction set at run time, so that one binary is fast on every processor.

use crate::error::Result;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    Portable,
    Neon,
    Avx2,
    Avx512,
}

const LEVELS: [Level; 4] = [Level::Portable, Level::Neon, Level::Avx2, Level::Avx512];
const UNCHOSEN: u8 = u8::MAX;
static CHOSEN: AtomicU8 = AtomicU8::new(UNCHOSEN);

impl Level {
    pub fn name(self) -> &'static str {
        ["portable", "neon", "avx2", "avx512"][self as usize]
    }

    fn is_available(self) -> bool {
        match self {
            Level::Portable => true,
            Level::Neon => cfg!(target_arch = "aarch64"),
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => pulp::x86::V3::is_available(),
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => pulp::x86::V4::is_available(),
            #[cfg(not(target_arch = "x86_64"))]
            _ => false,
        }
    }
}

/// The levels that this processor can run, the fastest last.
pub fn available() -> Vec<Level> {
    LEVELS.into_iter().filter(|level| level.is_available()).collect()
}

/// The level in use. It is always an available one.
#[inline]
pub fn level() -> Level {
    LEVELS.get(CHOSEN.load(Relaxed) as usize).copied().unwrap_or_else(|| {
        let best = available().pop().unwrap_or(Level::Portable);
        CHOSEN.store(best as u8, Relaxed);
        best
    })
}

/// Uses the named level from now on, in the whole process.
pub fn force(name: &str) -> Result<()> {
    let levels = available();
    let Some(&level) = levels.iter().find(|level| level.name() == name) else {
        let names: Vec<_> = levels.iter().map(|level| level.name()).collect();
        bail!("needs an instruction set that this processor has ({}), got '{name}'", names.join(", "));
    };
    CHOSEN.store(level as u8, Relaxed);
    Ok(())
}

/// Compiles `work` once per level and runs the chosen copy. Only inlined code gets the wider vectors,
/// so mark the closure and all that it calls `#[inline(always)]`. NEON is part of every 64-bit Arm build.
#[inline(always)]
pub fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    match level() {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: `level` only returns what the processor has.
        Level::Avx512 => unsafe { pulp::x86::V4::new_unchecked() }.vectorize(work),
        #[cfg(target_arch = "x86_64")]
        // SAFETY: as above.
        Level::Avx2 => unsafe { pulp::x86::V3::new_unchecked() }.vectorize(work),
        _ => work(),
    }
}

/// A function as a closure that is always inlined. Passed by name, it is called through a shim that may not be, and
/// then it runs without the wider vectors, twenty times slower.
macro_rules! inlined {
    ($($path:ident)::+($($argument:ident),+)) => {
        std::convert::identity(#[inline(always)] |$($argument),+| $($path)::+($($argument),+))
    };
}
pub(super) use inlined;

/// Repeats code, where the compiler will not unroll a loop whose index should be a constant.
macro_rules! unrolled {
    ($index:ident in [$($value:literal)+] $body:block) => {$({
        let $index: usize = $value;
        $body
    })+};
}
pub(super) use unrolled;

/// Keeps the compiler from moving loads across this point. On Arm it would start so many early, and keep so many for
/// later, that a tile's sums would lose their registers.
#[inline(always)]
pub fn keep_loads_here() {
    #[cfg(target_arch = "aarch64")]
    // SAFETY: it is no instruction at all.
    unsafe {
        std::arch::asm!("", options(nostack, preserves_flags));
    }
}

/// While one lives, this thread and the tasks that it starts take denormal floats as 0.
/// Intel cores spend over a hundred cycles on each multiplication that meets one. Arm cores flush too, so
/// that a model's numbers do not depend on the processor.
pub struct FlushDenormals {
    previous: u32,
}

/// The flush-to-zero and denormals-are-zero bits of x86's MXCSR register.
#[cfg(not(target_arch = "aarch64"))]
const FLUSH_BITS: u32 = 0x8040;
/// The flush-to-zero bit of Arm's FPCR register, which covers both inputs and results.
#[cfg(target_arch = "aarch64")]
const FLUSH_BITS: u32 = 1 << 24;

impl FlushDenormals {
    pub fn begin() -> Self {
        Self::set(true)
    }

    /// Turns it on or off. A new thread inherits the mode of the one that starts it, so off is never a given.
    pub fn set(flushes: bool) -> Self {
        let previous = float_control();
        set_float_control(if flushes { previous | FLUSH_BITS } else { previous & !FLUSH_BITS });
        FlushDenormals { previous }
    }

    pub fn is_active() -> bool {
        float_control() & FLUSH_BITS != 0
    }
}

impl Drop for FlushDenormals {
    fn drop(&mut self) {
        set_float_control(self.previous);
    }
}

#[cfg(target_arch = "x86_64")]
fn float_control() -> u32 {
    let mut bits = 0u32;
    // SAFETY: stores the control register in a local.
    unsafe { std::arch::asm!("stmxcsr [{}]", in(reg) &mut bits, options(nostack)) };
    bits
}

#[cfg(target_arch = "x86_64")]
fn set_float_control(bits: u32) {
    // SAFETY: only the flush bits ever change. They alter results below 2^-126, and no memory access depends on those.
    unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &bits, options(nostack)) };
}

#[cfg(target_arch = "aarch64")]
fn float_control() -> u32 {
    let bits: u64;
    // SAFETY: it only reads the control register, whose upper half is unused.
    unsafe { std::arch::asm!("mrs {}, fpcr", out(reg) bits, options(nomem, nostack, preserves_flags)) };
    bits as u32
}

#[cfg(target_arch = "aarch64")]
fn set_float_control(bits: u32) {
    // A write drains the pipeline.
    if bits != float_control() {
        // SAFETY: only the flush bit ever changes. It alters results below 2^-126, and no memory access depends on those.
        unsafe { std::arch::asm!("msr fpcr, {}", in(reg) u64::from(bits), options(nostack, preserves_flags)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn float_control() -> u32 {
    0
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn set_float_control(_bits: u32) {}

#[cfg(all(test, any(target_arch = "x86_64", target_arch = "aarch64")))]
mod tests {
    use super::FlushDenormals;
    use std::hint::black_box;

    #[test]
    fn denormals_are_flushed_only_meanwhile() {
        let halved = || black_box(black_box(f32::MIN_POSITIVE) * black_box(0.5)).to_bits();
        let flush = FlushDenormals::begin();
        assert_eq!(halved(), 0);
        drop(flush);
        assert_eq!(halved(), 1 << 22);
    }
}
