//! How an op puts itself on the tape: name the inputs, save what the rule reads, and give the rule.

use super::node::{Backward, Body, Edge, Gradients, Node, OutputInfo, Rule, Saved, SavedAs};
use super::{Tensor, mode};
use crate::backend::Array;
use crate::error::Result;
use std::rc::Rc;

/// Builds a node. When no gradient is wanted, every step does nothing.
pub struct Record<'a> {
    inputs: &'a [Option<&'a Tensor>],
    active: bool,
    saved: Vec<Saved>,
}

impl<'a> Record<'a> {
    /// `None` stands for an input that is absent or is not a tensor.
    #[inline]
    pub fn new(inputs: &'a [Option<&'a Tensor>]) -> Self {
        let active = inputs.iter().flatten().any(|input| input.requires_grad()) && mode::get().grad_enabled;
        Record { inputs, active, saved: Vec::new() }
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        self.active
    }

    pub fn save_inputs(self, which: impl IntoIterator<Item = usize>) -> Self {
        which.into_iter().fold(self, |record, index| match record.inputs[index] {
            Some(input) => record.save(SavedAs::Input(index), input),
            None => record,
        })
    }

    pub fn save_output(self, output: &Array) -> Self {
        self.save(SavedAs::Output, output)
    }

    pub fn save_statistics(self, statistics: &[Array]) -> Self {
        statistics.iter().enumerate().fold(self, |record, (index, array)| record.save(SavedAs::Statistic(index), array))
    }

    fn save(mut self, role: SavedAs, array: &Array) -> Self {
        if self.active {
            let is_on_tape =
                matches!(role, SavedAs::Input(index) if self.inputs[index].is_some_and(Tensor::requires_grad));
            self.saved.push(Saved::new(role, array, is_on_tape));
        }
        self
    }

    /// Ends with a rule that is called for each input that needs a gradient, with that input's number.
    #[inline]
    pub fn rule(self, output: Array, rule: impl Fn(&Backward, usize) -> Result<Tensor> + 'static) -> Tensor {
        self.joint_rule(output, move |pass| {
            let gradient = |(index, &needed): (usize, &bool)| needed.then(|| rule(pass, index)).transpose();
            pass.needed().iter().enumerate().map(gradient).collect()
        })
    }

    /// Ends with a rule that gives all the gradients at once.
    #[inline]
    pub fn joint_rule(self, output: Array, rule: impl Fn(&Backward) -> Result<Gradients> + 'static) -> Tensor {
        let records = self.active && output.dtype().is_float();
        let edge = records.then(|| Edge { node: self.node(std::slice::from_ref(&output), Box::new(rule)), output: 0 });
        Tensor::with_edge(output, edge)
    }

    /// Like [`Record::joint_rule`], for an op with several outputs.
    pub fn many(self, outputs: Vec<Array>, rule: impl Fn(&Backward) -> Result<Gradients> + 'static) -> Vec<Tensor> {
        let node = self.active.then(|| self.node(&outputs, Box::new(rule)));
        let edge = |output| node.clone().map(|node| Edge { node, output });
        outputs.into_iter().enumerate().map(|(output, array)| Tensor::with_edge(array, edge(output))).collect()
    }

    fn node(self, outputs: &[Array], rule: Rule) -> Rc<Node> {
        Node::new(self.inputs, outputs.iter().map(OutputInfo::of).collect(), Some(Body { rule, saved: self.saved }))
    }
}
