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

    /// Itself, computed here and no later. See [`keep_loads_here`](crate::backend::cpu::simd::keep_loads_here).
    #[inline(always)]
    unsafe fn settled(self) -> Self {
        self
    }

    /// `self + factor * b`.
    #[inline(always)]
    unsafe fn add_multiple(self, factor: f32, b: Self) -> Self {
        // SAFETY: the caller keeps the trait's contract.
        unsafe { self.add_product(Self::splat(factor), b) }
    }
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

/// Plain Rust. It does not fuse its multiply-adds, which on old x86 processors would be library calls.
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
    fn add_product(self, a: Self, b: Self) -> Self { std::array::from_fn(|i| self[i] + a[i] * b[i]) }
    fn sum(self) -> f32 { (self[0] + self[2]) + (self[1] + self[3]) }
}

#[cfg(target_arch = "aarch64")]
pub mod arm;
#[cfg(target_arch = "x86_64")]
pub mod x86;
