//! A node of the tape: one op's gradient rule, the values that it saved, and the edges to its inputs.

use super::Tensor;
use super::checkpoint::{self, Deferred};
use super::hooks::Hooks;
use super::recompute::Recipe;
use super::tensor::GradSlot;
use crate::backend::{Array, Device};
use crate::error::Result;
use crate::tensor::{DType, Layout, Shape};
use smallvec::SmallVec;
use std::cell::{Cell, OnceCell, RefCell};
use std::rc::{Rc, Weak};

/// A gradient for each input; `None` stands for zero. One may still have the broadcast shape, or another dtype.
pub type Gradients = SmallVec<[Option<Tensor>; 3]>;
pub(super) type Rule = Box<dyn Fn(&Backward) -> Result<Gradients>>;

/// A link to one output of a node.
#[derive(Clone)]
pub(super) struct Edge {
    pub node: Rc<Node>,
    pub output: usize,
}

/// One output of a node: the shape, dtype and device that its gradient must have, and where that gradient goes.
pub(super) struct OutputInfo {
    pub shape: Shape,
    pub dtype: DType,
    pub device: Device,
    pub(super) slot: RefCell<Weak<GradSlot>>,
    pub hooks: OnceCell<Rc<Hooks>>,
    /// Its label in pictures.
    pub name: RefCell<Option<Rc<str>>>,
    /// Whether the user has had it, as opposed to its being a step inside an op.
    pub is_seen: Cell<bool>,
}

pub(super) struct Node {
    pub name: &'static str,
    /// Larger than that of every node it depends on.
    pub sequence: u64,
    pub inputs: SmallVec<[Option<Edge>; 3]>,
    pub outputs: SmallVec<[OutputInfo; 1]>,
    /// The inputs that have a name but need no gradient. Only pictures use them.
    pub constants: Vec<OutputInfo>,
    /// Absent in a leaf, and once backward has released what was saved.
    body: RefCell<Option<Body>>,
}

pub(super) struct Body {
    pub rule: Rule,
    pub saved: Vec<Saved>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum SavedAs {
    Input(usize),
    Output,
    /// A by-product, such as a mean, that is a constant to the tape.
    Statistic(usize),
}

pub(super) struct Saved {
    role: SavedAs,
    version: u64,
    value: SavedValue,
}

enum SavedValue {
    /// An array rather than a tensor: a saved output would otherwise keep its own node alive.
    Held(Array),
    Deferred(Deferred),
    Recipe(Box<Recipe>),
}

impl Saved {
    /// A recipe is taken only for an input that `is_on_tape`: backward then needs what it was made from in any case.
    pub fn new(role: SavedAs, array: &Array, is_on_tape: bool) -> Saved {
        let recipe = || is_on_tape.then(|| Recipe::for_view(array))?.map(SavedValue::Recipe);
        let value = checkpoint::defer(array).map(SavedValue::Deferred).or_else(recipe);
        let value = value.unwrap_or_else(|| SavedValue::Held(array.clone()));
        Saved { role, version: array.storage().version(), value }
    }
}

impl Edge {
    pub fn info(&self) -> &OutputInfo {
        &self.node.outputs[self.output]
    }
}

impl OutputInfo {
    pub fn of(array: &Array) -> OutputInfo {
        let (shape, device) = (Shape::from_slice(array.shape()), array.device().clone());
        OutputInfo {
            shape,
            dtype: array.dtype(),
            device,
            slot: RefCell::default(),
            hooks: OnceCell::new(),
            name: RefCell::default(),
            is_seen: Cell::new(false),
        }
    }

    pub fn set_grad_slot(&self, slot: &Rc<GradSlot>) {
        self.slot.replace(Rc::downgrade(slot));
    }

    pub fn slot(&self) -> Option<Rc<GradSlot>> {
        self.slot.borrow().upgrade()
    }
}

thread_local! {
    static NODES_MADE: Cell<u64> = const { Cell::new(0) };
}

/// The sequence number that the next node will get.
pub(super) fn next_node_number() -> u64 {
    NODES_MADE.get()
}

impl Node {
    pub fn new(inputs: &[Option<&Tensor>], outputs: SmallVec<[OutputInfo; 1]>, body: Option<Body>) -> Rc<Node> {
        let constants = inputs.iter().flatten().filter_map(|input| input.as_named_constant()).collect();
        let inputs = inputs.iter().map(|input| input.and_then(Tensor::edge).cloned()).collect();
        let sequence = NODES_MADE.replace(NODES_MADE.get() + 1);
        Rc::new(Node { name: super::mode::get().op, sequence, inputs, outputs, constants, body: RefCell::new(body) })
    }

    pub fn leaf(tensor: &Tensor) -> Edge {
        Edge { node: Node::new(&[], [OutputInfo::of(tensor).named(tensor.name())].into(), None), output: 0 }
    }

    pub fn is_leaf(&self) -> bool {
        self.inputs.is_empty()
    }

    /// Runs the rule on the gradients of the outputs.
    pub fn apply(
        self: &Rc<Node>,
        gradients: &[Option<Tensor>],
        needed: &[bool],
        is_last_run: bool,
        accumulates: bool,
        take_gathered: &dyn Fn(&Edge) -> Option<Tensor>,
    ) -> Result<Gradients> {
        let Some(body) = &*self.body.borrow() else {
            bail!(
                "needs the values that {} saved, but an earlier backward pass freed them. \
                 Pass {{ retainGraph: true }} to that pass, or detach() what is carried from one step to the next",
                self.name
            );
        };
        (body.rule)(&Backward {
            node: self,
            saved: &body.saved,
            gradients,
            needed,
            is_last_run,
            accumulates,
            take_gathered,
        })
    }

    /// Frees what was saved. A node that saved nothing can run again.
    pub fn release(&self) {
        if let Ok(mut body) = self.body.try_borrow_mut() {
            body.take_if(|body| !body.saved.is_empty());
        }
    }
}

impl Drop for Node {
    /// Unlinks ancestors in a loop: dropping a long chain recursively would overflow the stack.
    fn drop(&mut self) {
        let mut edges: SmallVec<[Edge; 8]> = self.inputs.drain(..).flatten().collect();
        while let Some(edge) = edges.pop() {
            if let Some(mut node) = Rc::into_inner(edge.node) {
                edges.extend(node.inputs.drain(..).flatten());
            }
        }
    }
}

/// What a gradient rule can see.
pub struct Backward<'a> {
    node: &'a Rc<Node>,
    saved: &'a [Saved],
    gradients: &'a [Option<Tensor>],
    needed: &'a [bool],
    is_last_run: bool,
    /// Whether the pass adds to `grad`, as `backward` does, rather than returning the gradients.
    pub accumulates: bool,
    take_gathered: &'a dyn Fn(&Edge) -> Option<Tensor>,
}

impl Backward<'_> {
    /// The gradient of the only output.
    pub fn grad(&self) -> &Tensor {
        self.gradients[0].as_ref().expect("a node runs only when a gradient has reached it")
    }

    /// The gradient of each output, where one arrived.
    pub fn grads(&self) -> &[Option<Tensor>] {
        self.gradients
    }

    /// Which inputs need a gradient.
    pub fn needed(&self) -> &[bool] {
        self.needed
    }

    /// The shape of an input that needs a gradient.
    pub fn input_shape(&self, index: usize) -> &[usize] {
        &self.node.inputs[index].as_ref().expect("this input requires a gradient").info().shape
    }

    /// The gradient that has reached an input from its other users, in memory that the rule may add its own to.
    /// The rule must then give that sum. One that touches few elements is spared a tensor of zeros.
    pub fn take_gradient_so_far(&self, index: usize) -> Result<Option<Tensor>> {
        let edge = self.node.inputs[index].as_ref().filter(|_| !super::mode::get().grad_enabled);
        let own = |sum: Tensor| if sum.is_unshared() { Ok(sum) } else { super::copy::clone(&sum) };
        edge.and_then(self.take_gathered).map(own).transpose()
    }

    pub fn output_shape(&self, index: usize) -> &[usize] {
        &self.node.outputs[index].shape
    }

    /// A saved input, back at its place on the tape so that the rule's own ops can be differentiated.
    pub fn input(&self, index: usize) -> Result<Tensor> {
        Ok(Tensor::with_edge(self.unpack(SavedAs::Input(index))?, self.node.inputs[index].clone()))
    }

    /// Every input, or `None` for one that was absent or not saved.
    pub fn inputs(&self) -> Result<Vec<Option<Tensor>>> {
        let is_saved = |index| self.saved.iter().any(|saved| saved.role == SavedAs::Input(index));
        (0..self.needed.len()).map(|index| is_saved(index).then(|| self.input(index)).transpose()).collect()
    }

    /// An array in the memory of a saved input, if nothing else could ever read that again. `input` is the rule's own
    /// copy of it.
    pub fn take_memory_of(&self, index: usize, input: &Array) -> Result<Option<Array>> {
        let is_held = |saved: &Saved| saved.role == SavedAs::Input(index) && matches!(saved.value, SavedValue::Held(_));
        if !self.is_last_run || input.layout().offset != 0 || !self.saved.iter().any(is_held) {
            return Ok(None);
        }
        input.device().collect_garbage()?;
        let is_unseen = Rc::strong_count(input.shared_storage()) == 2;
        Ok(is_unseen.then(|| {
            Array::over(Rc::new(input.storage().hand_over()), Layout::contiguous(input.shape()), input.dtype())
        }))
    }

    pub fn output(&self) -> Result<Tensor> {
        Ok(Tensor::with_edge(self.unpack(SavedAs::Output)?, Some(Edge { node: self.node.clone(), output: 0 })))
    }

    pub fn statistic(&self, index: usize) -> Result<Array> {
        self.unpack(SavedAs::Statistic(index))
    }

    fn unpack(&self, role: SavedAs) -> Result<Array> {
        let saved = self.saved.iter().find(|saved| saved.role == role).expect("a rule reads only what its op saved");
        let array = match &saved.value {
            SavedValue::Held(array) => array.clone(),
            SavedValue::Deferred(ticket) => ticket.recompute()?,
            SavedValue::Recipe(recipe) => return recipe.follow(),
        };
        ensure!(
            array.storage().version() == saved.version,
            "the gradient of {} needs its {} {} {:?} as it was, but it has been modified in place since. \
             Write to a clone(), or do the in-place write after backward",
            self.node.name,
            array.dtype(),
            if role == SavedAs::Output { "output" } else { "input" },
            array.shape()
        );
        Ok(array)
    }
}
