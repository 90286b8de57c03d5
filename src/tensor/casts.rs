//! The conversions whose usual forms branch or call, written so that a loop over one vectorises.

use half::f16;

/// `$value as $int`: towards 0, with NaN as 0 and anything out of range as the nearest bound.
macro_rules! truncated {
    ($value:expr, $float:ty, $int:ty) => {{
        let (value, bound) = ($value, -(<$int>::MIN as $float));
        let fits = value.abs() < bound;
        // SAFETY: it is finite and in range.
        let whole = unsafe { (if fits { value } else { 0.0 }).to_int_unchecked::<$int>() };
        let whole = if value >= bound { <$int>::MAX } else { whole };
        if value <= -bound { <$int>::MIN } else { whole }
    }};
}
pub(super) use truncated;

/// float32's exponent bias less float16's, in its place in a float32.
const REBIAS: u32 = (127 - 15) << 23;
const SMALLEST_NORMAL: f32 = 1.0 / (1 << 14) as f32;

#[inline(always)]
pub fn widen_f16(value: f16) -> f32 {
    let bits = u32::from(value.to_bits());
    let (sign, exponent, moved) = ((bits & 0x8000) << 16, bits & 0x7c00, ((bits & 0x7fff) << 13) + REBIAS);
    // A denormal is read with the implicit 1 of the smallest normal exponent, which is then taken off.
    let denormal = (f32::from_bits(moved + (1 << 23)) - SMALLEST_NORMAL).to_bits();
    let finite = if exponent == 0 { denormal } else { moved };
    f32::from_bits(sign | if exponent == 0x7c00 { moved + REBIAS } else { finite })
}

/// Rounds to the nearest, and ties to even.
#[inline(always)]
pub fn narrow_f16(value: f32) -> f16 {
    let (sign, size) = (value.to_bits() >> 16 & 0x8000, value.abs());
    let normal = size.to_bits().wrapping_sub(REBIAS).wrapping_add(0xfff + (size.to_bits() >> 13 & 1)) >> 13;
    // Beside 0.5, a float32's last place is a denormal float16's, so the addition does the rounding.
    let denormal = (size + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let bits = if size < SMALLEST_NORMAL { denormal } else { normal.min(0x7c00) };
    f16::from_bits((sign | if size.is_nan() { 0x7e00 } else { bits }) as u16)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_agree_with_the_usual_forms() {
        let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
        for half in (0..=u16::MAX).map(f16::from_bits) {
            assert!(same(widen_f16(half), half.to_f32()), "{half}");
        }
        // Every tie between two float16s is a multiple of 2^12 in its bits.
        for bits in (0..=u32::MAX).step_by(1 << 12).flat_map(|bits| [bits.wrapping_sub(1), bits, bits + 1]) {
            let value = f32::from_bits(bits);
            assert!(same(narrow_f16(value).to_f32(), f16::from_f32(value).to_f32()), "{value:e}");
            assert_eq!((truncated!(value, f32, i32), truncated!(value, f32, i64)), (value as i32, value as i64));
            assert_eq!(truncated!(f64::from(value) - 0.5, f64, i32), (f64::from(value) - 0.5) as i32);
        }
    }
}
