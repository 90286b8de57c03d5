//! LSTM and GRU layers. The input's share of the gates does not depend on the state, so it arrives ready for all steps.

use super::argument::choice;
use super::elementwise::{add, mul, tanh};
use super::fused::{self, Fused, Inputs, empty_like, given, input};
use super::join::{chunk, stack, unbind};
use super::matmul::{linear, matmul, matrix_transpose};
use super::prelude::*;
use super::reduce::sum;
use super::view::{flatten, narrowed, reversed};
use crate::autograd::Backward;
use crate::backend::RecurrentCell;

choice!(CellName { Lstm = "lstm", Gru = "gru" });

impl From<CellName> for RecurrentCell {
    fn from(name: CellName) -> RecurrentCell {
        if name == CellName::Lstm { RecurrentCell::Lstm } else { RecurrentCell::Gru }
    }
}

/// One step, from what the input and the previous output each add to the gates. A state's first part is the output.
fn step(cell: RecurrentCell, from_input: &Tensor, from_hidden: &Tensor, state: &[&Tensor]) -> Result<Vec<Tensor>> {
    let (float, gates) = (Typing::FloatOnly, |x: &Tensor| chunk(x, cell.gates(), -1));
    if cell == RecurrentCell::Lstm {
        let gates = gates(&add(from_input, from_hidden)?)?;
        let memory = compute!(float, [state[1], &gates[0], &gates[1], &gates[2]], |memory, write, keep, candidate| {
            keep.sigmoid() * memory + write.sigmoid() * candidate.tanh()
        })?;
        return Ok(vec![
            compute!(float, [&memory, &gates[3]], |memory, reveal| reveal.sigmoid() * memory.tanh())?,
            memory,
        ]);
    }
    let (own, recalled) = (gates(from_input)?, gates(from_hidden)?);
    let gate = |index: usize| compute!(float, [&own[index], &recalled[index]], |a, b| (a + b).sigmoid());
    let candidate = &tanh(&add(&own[2], &mul(&gate(0)?, &recalled[2])?)?)?;
    Ok(vec![compute!(float, [state[0], candidate, &gate(1)?], |previous, new, keep| new + keep * (previous - new))?])
}

/// Its inputs are the initial state, the input's gates, the weight and the bias. It gives every state, the initial too.
struct Layer(RecurrentCell);

impl Fused for Layer {
    const SAVES_OUTPUT: bool = true;

    fn kernel(&self) -> Kernel {
        Kernel::Recurrence { cell: self.0 }
    }

    fn decompose(&self, inputs: &Inputs) -> Result<Tensor> {
        let mut states = vec![unbind(given(inputs, 0), 0)?];
        for from_input in unbind(given(inputs, 1), 0)? {
            let state: Vec<_> = states[states.len() - 1].iter().collect();
            let from_hidden = linear(state[0], given(inputs, 2), inputs[3].as_ref())?;
            states.push(step(self.0, &from_input, &from_hidden, &state)?);
        }
        let by_part: Vec<_> =
            (0..self.0.parts()).flat_map(|part| states.iter().map(move |state| &state[part])).collect();
        reshaped(&stack(&by_part, 0)?, &states_shape(inputs))
    }

    /// The kernel packs the weight, which only several steps repay.
    fn suits(&self, inputs: &Inputs) -> bool {
        given(inputs, 1).shape()[0] >= 4
    }

    fn forward(&self, inputs: &Inputs) -> Result<(Array, Vec<Array>)> {
        let shape @ [_, steps, batch, hidden] = states_shape(inputs);
        let (states, gates) =
            (empty_like(given(inputs, 0), &shape)?, empty_like(given(inputs, 0), &[steps - 1, batch, 4 * hidden])?);
        dispatch(&self.kernel(), &[0, 1, 2, 3].map(|i| input(inputs, i)), &[Some(&states), Some(&gates)])?;
        Ok((states, vec![gates]))
    }

    fn backward(&self, pass: &Backward, inputs: &Inputs, grad: &Array) -> Result<Vec<Option<Array>>> {
        let (states, gates, like) =
            (&pass.output()?, pass.statistic(0)?, |i| empty_like(grad, given(inputs, i).shape()));
        // An LSTM adds the two shares of its gates, so they have one gradient.
        let (dinitial, dinput, dhidden) =
            (like(0)?, like(1)?, (self.0 == RecurrentCell::Gru).then(|| like(1)).transpose()?);
        let operands = [grad.into(), Input::Array(states), (&gates).into(), input(inputs, 2)];
        dispatch(
            &Kernel::RecurrenceBackward { cell: self.0 },
            &operands,
            &[Some(&dinitial), Some(&dinput), dhidden.as_ref()],
        )?;

        let dhidden = &flatten(&dhidden.unwrap_or_else(|| dinput.clone()).into(), 0, 1)?;
        let previous = flatten(&narrowed(&narrowed(states, 0, 0, 1), 1, 0, dinput.shape()[0]), 0, 2)?;
        let dweight = pass.needed()[2].then(|| matmul(&matrix_transpose(dhidden), &previous)).transpose()?;
        let dbias = pass.needed()[3].then(|| sum(dhidden, Some(vec![0]), false)).transpose()?;
        let [dweight, dbias] = [dweight, dbias].map(|gradient| gradient.map(|gradient| gradient.array().clone()));
        Ok(vec![Some(dinitial), Some(dinput), dweight, dbias])
    }
}

fn states_shape(inputs: &Inputs) -> [usize; 4] {
    let initial = given(inputs, 0).shape();
    [initial[0], given(inputs, 1).shape()[0] + 1, initial[1], initial[2]]
}

/// Checks a state, whose parts are `[batch?, hidden]`, and gives the shape of one step's gates.
fn gates_shape(cell: RecurrentCell, state: &[&Tensor]) -> Result<Shape> {
    ensure!(state.len() == cell.parts(), "needs a state of {} tensors, got {}", cell.parts(), state.len());
    let shape = state[0].shape();
    ensure!(
        matches!(shape, [hidden] | [_, hidden] if *hidden > 0),
        "a state must be [batch, hidden] or [hidden], got shape {shape:?}"
    );
    state
        .iter()
        .try_for_each(|part| needs_float(part).and_then(|()| has_shape("each part of the state", part, shape)))?;
    Ok(resized(shape, shape.len() - 1, cell.gates() * shape[shape.len() - 1]))
}

fn recurrent_step(cell: CellName, from_input: &Tensor, from_hidden: &Tensor, state: &[&Tensor]) -> Result<Vec<Tensor>> {
    let shape = gates_shape(cell.into(), state)?;
    [from_input, from_hidden].into_iter().try_for_each(|gates| has_shape("the gates", gates, &shape))?;
    step(cell.into(), from_input, from_hidden, state)
}

/// Runs over `from_input`, which is `[time, batch?, gates]`. Gives views: the outputs, and each part of the last state.
fn recurrent_layer(
    cell: CellName,
    from_input: &Tensor,
    state: &[&Tensor],
    weight: &Tensor,
    bias: Option<&Tensor>,
    reverse: bool,
) -> Result<Vec<Tensor>> {
    let (cell, time) = (RecurrentCell::from(cell), from_input.shape().first().copied().unwrap_or(0));
    let gates = gates_shape(cell, state)?;
    let (shape, width) = (state[0].shape(), gates[gates.len() - 1]);
    let hidden = width / cell.gates();
    let (batch, over_time) = (state[0].size() / hidden, |shape: &[usize]| [&[time], shape].concat());
    has_shape("the input's gates", from_input, &over_time(&gates))?;
    has_shape("weight", weight, &[width, hidden])?;
    bias.map_or(Ok(()), |bias| has_shape("bias", bias, &[width]))?;

    let in_order = |x: &Tensor| if reverse { reversed(x, 0) } else { x.clone() };
    let initial = reshaped(&stack(state, 0)?, &[cell.parts(), batch, hidden])?;
    let from_input = reshaped(&in_order(from_input), &[time, batch, width])?;
    let states = fused::run(Layer(cell), &[Some(&initial), Some(&from_input), Some(weight), bias])?;
    let part = |index: usize, start: usize, length: usize| narrowed(&narrowed(&states, 0, index, 1), 1, start, length);
    let outputs = reshaped(&part(0, 1, time), &over_time(shape)).map(|outputs| in_order(&outputs));
    std::iter::once(outputs).chain((0..cell.parts()).map(|index| reshaped(&part(index, time, 1), shape))).collect()
}

pub const OPS: &[Op] = ops![
    recurrent_step(cell, from_input, from_hidden, &state),
    recurrent_layer(cell, from_input, &state, weight, bias, reverse),
];
