//! One step of each cell on a run of units, and its gradient. ops/recurrent.rs has the same maths as formulas.
//!
//! A cell's `gates` arrive holding the hidden state's share, and leave holding what its backward reads.

use crate::backend::cpu::math::single::{sigmoid, tanh};
use crate::backend::cpu::simd::inlined;

type Gates<'a, const N: usize> = [&'a mut [f32]; N];

#[inline(always)]
fn activate(gate: &mut [f32], from_input: &[f32], function: impl Fn(f32) -> f32) {
    for (gate, from_input) in gate.iter_mut().zip(from_input) {
        *gate = function(from_input + *gate);
    }
}

/// `out[i] = function(inputs[..][i])`. One output to a loop keeps each simple enough to vectorise.
#[inline(always)]
fn assign<const N: usize>(out: &mut [f32], inputs: [&[f32]; N], function: impl Fn([f32; N]) -> f32) {
    let inputs: [_; N] = std::array::from_fn(|n| &inputs[n][..out.len()]);
    for (i, out) in out.iter_mut().enumerate() {
        // SAFETY: every input was just cut to the output's length.
        *out = function(std::array::from_fn(|n| unsafe { *inputs[n].get_unchecked(i) }));
    }
}

#[inline(always)]
pub fn lstm(from_input: Gates<4>, gates: Gates<4>, memory: &[f32], updated: &mut [f32], output: &mut [f32]) {
    let [write, keep, candidate, reveal] = gates;
    activate(write, from_input[0], inlined!(sigmoid(x)));
    activate(keep, from_input[1], inlined!(sigmoid(x)));
    activate(candidate, from_input[2], inlined!(tanh(x)));
    activate(reveal, from_input[3], inlined!(sigmoid(x)));
    assign(updated, [keep, memory, write, candidate], |[keep, memory, write, candidate]| {
        keep * memory + write * candidate
    });
    assign(
        output,
        [reveal, updated],
        #[inline(always)]
        |[reveal, updated]| reveal * tanh(updated),
    );
}

/// `carried` comes with the gradients of this step's output and memory, and leaves with what goes to the step before.
#[inline(always)]
pub fn lstm_backward(gates: Gates<4>, [memory, updated]: [&[f32]; 2], carried: Gates<2>, dgates: Gates<4>) {
    let ([write, keep, candidate, reveal], [dwrite, dkeep, dcandidate, dreveal]) = (gates, dgates);
    let [doutput, dmemory] = carried;
    // Until its own turn, `dwrite` holds the squashed memory.
    assign(
        dwrite,
        [updated],
        #[inline(always)]
        |[updated]| tanh(updated),
    );
    assign(dreveal, [doutput, dwrite, reveal], |[d, squashed, gate]| d * squashed * (gate * (1.0 - gate)));
    // And `dkeep` the whole gradient of the updated memory.
    assign(dkeep, [dmemory, doutput, reveal, dwrite], |[later, d, gate, squashed]| {
        later + d * gate * (1.0 - squashed * squashed)
    });
    assign(dwrite, [dkeep, candidate, write], |[d, candidate, gate]| d * candidate * (gate * (1.0 - gate)));
    assign(dcandidate, [dkeep, write, candidate], |[d, gate, candidate]| d * gate * (1.0 - candidate * candidate));
    assign(dmemory, [dkeep, keep], |[d, gate]| d * gate);
    assign(dkeep, [dmemory, memory, keep], |[kept, memory, gate]| kept * memory * (1.0 - gate));
    doutput.fill(0.0);
}

#[inline(always)]
pub fn gru(from_input: Gates<3>, gates: Gates<4>, previous: &[f32], output: &mut [f32]) {
    let [reset, keep, recalled, candidate] = gates;
    activate(reset, from_input[0], inlined!(sigmoid(x)));
    activate(keep, from_input[1], inlined!(sigmoid(x)));
    assign(
        candidate,
        [from_input[2], reset, recalled],
        #[inline(always)]
        |[own, reset, recalled]| tanh(own + reset * recalled),
    );
    assign(output, [candidate, keep, previous], |[candidate, keep, previous]| {
        candidate + keep * (previous - candidate)
    });
}

/// `carried` comes with the gradient of this step's output, and leaves with what goes straight to the one before.
/// `dgates` are those of the input's share and of the hidden state's.
#[inline(always)]
pub fn gru_backward(gates: Gates<4>, previous: &[f32], carried: &mut [f32], dgates: [Gates<3>; 2]) {
    let ([reset, keep, recalled, candidate], [[dreset, dkeep, dcandidate], dhidden]) = (gates, dgates);
    assign(dcandidate, [carried, keep, candidate], |[d, keep, candidate]| {
        d * (1.0 - keep) * (1.0 - candidate * candidate)
    });
    assign(dkeep, [carried, previous, candidate, keep], |[d, previous, candidate, gate]| {
        d * (previous - candidate) * (gate * (1.0 - gate))
    });
    assign(dreset, [dcandidate, recalled, reset], |[d, recalled, gate]| d * recalled * (gate * (1.0 - gate)));
    dhidden[0].copy_from_slice(dreset);
    dhidden[1].copy_from_slice(dkeep);
    assign(dhidden[2], [dcandidate, reset], |[d, gate]| d * gate);
    carried.iter_mut().zip(keep).for_each(|(d, keep)| *d *= *keep);
}
