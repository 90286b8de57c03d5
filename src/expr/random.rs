//! The random number generator: Threefry-2x32 with 20 rounds (Salmon et al., 2011).
//!
//! An element's bits are a pure function of a key and its position, so the order of work cannot change them.

/// One op's random numbers: the generator's key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stream(pub [u32; 2]);

#[inline(always)]
pub fn threefry(Stream(key): Stream, counter: u64) -> [u32; 2] {
    let keys = [key[0], key[1], key[0] ^ key[1] ^ 0x1BD1_1BDA];
    let mut state = [(counter as u32).wrapping_add(keys[0]), ((counter >> 32) as u32).wrapping_add(keys[1])];
    // Written out, so that the compiler can vectorise a loop over counters.
    macro_rules! four_rounds {
        ($group:literal: $($rotation:literal)+) => {
            $(
                state[0] = state[0].wrapping_add(state[1]);
                state[1] = state[1].rotate_left($rotation) ^ state[0];
            )+
            state[0] = state[0].wrapping_add(keys[$group % 3]);
            state[1] = state[1].wrapping_add(keys[($group + 1) % 3]).wrapping_add($group as u32);
        };
    }
    four_rounds!(1: 13 15 26 6);
    four_rounds!(2: 17 29 16 24);
    four_rounds!(3: 13 15 26 6);
    four_rounds!(4: 17 29 16 24);
    four_rounds!(5: 13 15 26 6);
    state
}

/// Uniform in [0, 1), with 24 random bits.
#[inline(always)]
pub fn uniform_f32(stream: Stream, position: u64) -> f32 {
    (threefry(stream, position)[0] >> 8) as i32 as f32 / (1 << 24) as f32
}

/// Uniform in [0, 2^63).
#[inline(always)]
pub fn uniform_i64(stream: Stream, position: u64) -> i64 {
    let [high, low] = threefry(stream, position);
    ((u64::from(high) << 32 | u64::from(low)) >> 1) as i64
}

/// Uniform in [0, 1), with 53 random bits. Its leading bits are those of [`uniform_f32`].
#[inline(always)]
pub fn uniform_f64(stream: Stream, position: u64) -> f64 {
    (uniform_i64(stream, position) >> 10) as f64 / (1u64 << 53) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_the_published_known_answers() {
        assert_eq!(threefry(Stream([0, 0]), 0), [0x6b20_0159, 0x99ba_4efe]);
        assert_eq!(threefry(Stream([u32::MAX; 2]), u64::MAX), [0x1cb9_96fc, 0xbb00_2be7]);
        assert_eq!(threefry(Stream([0x1319_8a2e, 0x0370_7344]), 0x85a3_08d3_243f_6a88), [0xc492_3a9c, 0x483d_f7a0]);
    }
}
