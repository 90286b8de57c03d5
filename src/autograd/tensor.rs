//! A tensor: an array, and its place on the tape.

use super::arithmetic::add_into;
use super::copy::{clone, convert};
use super::hooks::Hooks;
use super::node::{Edge, Node};
use crate::backend::{Array, Device, store};
use crate::error::Result;
use crate::tensor::DType;
use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

#[derive(Clone)]
pub struct Tensor(Rc<Inner>);

struct Inner {
    array: Array,
    edge: OnceCell<Edge>,
    slot: OnceCell<Rc<GradSlot>>,
    is_view: Cell<bool>,
    name: RefCell<Option<Rc<str>>>,
}

/// Where backward leaves a tensor's gradient. The tape refers to it weakly, so it goes when the tensor does.
pub struct GradSlot {
    grad: RefCell<Option<Array>>,
    /// A leaf that stopped requiring a gradient keeps its node, in case it starts again.
    frozen: Cell<bool>,
    /// The tensor's device and dtype, which can change between forward and backward.
    target: RefCell<(Device, DType)>,
    /// A leaf's hooks. Its node shares them, and so does the next one if the leaf is moved.
    pub hooks: Rc<Hooks>,
}

impl From<Array> for Tensor {
    #[inline]
    fn from(array: Array) -> Tensor {
        Tensor::with_edge(array, None)
    }
}

impl std::ops::Deref for Tensor {
    type Target = Array;
    #[inline]
    fn deref(&self) -> &Array {
        &self.0.array
    }
}

impl Tensor {
    #[inline]
    pub(super) fn with_edge(array: Array, edge: Option<Edge>) -> Tensor {
        let edge = edge.map_or_else(OnceCell::new, OnceCell::from);
        Tensor(Rc::new(Inner {
            array,
            edge,
            slot: OnceCell::new(),
            is_view: Cell::new(false),
            name: RefCell::new(None),
        }))
    }

    pub fn array(&self) -> &Array {
        &self.0.array
    }

    /// The tape output that this tensor's gradient goes to, if it requires one.
    #[inline]
    pub(super) fn edge(&self) -> Option<&Edge> {
        self.0.edge.get().filter(|_| !self.0.slot.get().is_some_and(|slot| slot.frozen.get()))
    }

    #[inline]
    pub fn requires_grad(&self) -> bool {
        self.edge().is_some()
    }

    /// Whether no recorded op made it.
    pub fn is_leaf(&self) -> bool {
        self.0.edge.get().is_none_or(|edge| edge.node.is_leaf())
    }

    pub fn is(&self, other: &Tensor) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }

    /// Whether the user got it as a view of another tensor's storage.
    pub fn is_view(&self) -> bool {
        self.0.is_view.get()
    }

    pub fn mark_as_view(&self) {
        self.0.is_view.set(true);
    }

    pub(super) fn name(&self) -> Option<Rc<str>> {
        self.0.name.borrow().clone()
    }

    /// Labels it in pictures of the tape, which may outlive it.
    pub fn set_name(&self, name: Option<Rc<str>>) {
        self.0.edge.get().inspect(|edge| _ = edge.info().name.replace(name.clone()));
        self.0.name.replace(name);
    }

    pub fn has_one_holder(&self) -> bool {
        Rc::strong_count(&self.0) == 1
    }

    /// Whether nothing else can see a write to it. See [`Array::owns_storage`].
    pub fn is_unshared(&self) -> bool {
        self.has_one_holder() && self.owns_storage() && self.layout().is_dense()
    }

    pub(super) fn is_only_reference(&self) -> bool {
        Rc::strong_count(&self.0) == 1
    }

    /// The same values, off the tape.
    pub fn detach(&self) -> Tensor {
        self.array().clone().into()
    }

    /// A view of the whole tensor, at the same place on the tape.
    pub fn alias(&self) -> Tensor {
        let alias = Tensor::with_edge(self.array().clone(), self.edge().cloned());
        alias.mark_as_view();
        alias
    }

    pub fn set_requires_grad(&self, required: bool) -> Result<()> {
        if required == self.requires_grad() {
            return Ok(());
        }
        ensure!(self.is_leaf(), "needs a leaf tensor, got the result of an op. Use detach() to take it off the tape");
        ensure!(self.dtype().is_float(), "only a float tensor can require a gradient, got {}", self.dtype());
        self.slot().frozen.set(!required);
        let info = self.0.edge.get_or_init(|| Node::leaf(self)).info();
        info.set_grad_slot(self.slot());
        info.hooks.get_or_init(|| self.slot().hooks.clone());
        Ok(())
    }

    /// Has backward keep this tensor's gradient, as it does a leaf's.
    pub fn retain_grad(&self) -> Result<()> {
        let Some(edge) = self.edge() else { bail!("needs a tensor that requires a gradient, got one that does not") };
        edge.info().set_grad_slot(self.slot());
        Ok(())
    }

    pub fn hooks(&self) -> Result<&Rc<Hooks>> {
        let Some(edge) = self.edge() else { bail!("needs a tensor that requires a gradient, got one that does not") };
        Ok(edge.info().hooks.get_or_init(Rc::default))
    }

    /// Changes when a hook is added or removed.
    pub fn hooks_fingerprint(&self) -> u64 {
        self.edge().and_then(|edge| edge.info().hooks.get()).map_or(0, |hooks| hooks.fingerprint())
    }

    pub fn retains_grad(&self) -> bool {
        self.requires_grad() && self.0.slot.get().is_some()
    }

    pub fn grad(&self) -> Option<Array> {
        self.0.slot.get().and_then(|slot| slot.grad())
    }

    pub fn set_grad(&self, grad: Option<Array>) {
        if grad.is_some() || self.0.slot.get().is_some() {
            self.slot().grad.replace(grad);
        }
    }

    /// A leaf that holds `array` and takes this leaf's place, with its gradient and any that is still to come.
    pub fn replaced_by(&self, array: Array) -> Result<Tensor> {
        let (device, dtype) = (array.device().clone(), array.dtype());
        let successor = Tensor::from(array);
        successor.set_name(self.name());
        successor.0.slot.get_or_init(|| self.slot().clone());
        successor.set_requires_grad(self.requires_grad())?;
        let grad = self.grad().filter(|_| dtype.is_float()).map(|grad| convert(&grad.into(), &device, dtype));
        self.set_grad(grad.transpose()?.map(|grad| grad.array().clone()));
        self.slot().target.replace((device, dtype));
        Ok(successor)
    }

    /// An alias shares the slot of the tensor that it stands for.
    pub fn slot(&self) -> &Rc<GradSlot> {
        self.0.slot.get_or_init(|| {
            self.0.edge.get().and_then(|edge| edge.info().slot()).unwrap_or_else(|| {
                let target = RefCell::new((self.device().clone(), self.dtype()));
                Rc::new(GradSlot {
                    grad: RefCell::new(None),
                    frozen: Cell::new(self.0.edge.get().is_none()),
                    target,
                    hooks: Rc::default(),
                })
            })
        })
    }
}

impl GradSlot {
    pub fn grad(&self) -> Option<Array> {
        self.grad.borrow().clone()
    }

    pub fn is_frozen(&self) -> bool {
        self.frozen.get()
    }

    pub fn target(&self) -> (Device, DType) {
        self.target.borrow().clone()
    }

    /// Makes `values` the gradient. One that is there already is written in place, since the user may hold it.
    pub fn replace_values(&self, values: Array) -> Result<()> {
        if let Some(grad) = self.grad() {
            grad.storage().bump_version();
            return store((&values).into(), &grad);
        }
        let (device, dtype) = self.target();
        self.grad.replace(Some(convert(&values.into(), &device, dtype)?.array().clone()));
        Ok(())
    }

    pub(super) fn accumulate(&self, gradient: Tensor) -> Result<()> {
        if self.frozen.get() {
            return Ok(());
        }
        let (device, dtype) = self.target();
        let converted = convert(&gradient, &device, dtype)?;
        drop(gradient);
        if let Some(total) = self.grad() {
            return add_into(&total, &converted);
        }
        // One buffer can reach several inputs, as it does through add. Each needs its own to accumulate in.
        let own = if converted.is_unshared() { converted } else { clone(&converted)? };
        self.grad.replace(Some(own.array().clone()));
        Ok(())
    }
}
