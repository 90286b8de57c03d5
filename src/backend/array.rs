//! Typed, strided values on a device. This is all that a back end sees of a tensor.

use super::{Device, Download, Storage, watch};
use crate::error::Result;
use crate::tensor::layout::checked_size;
use crate::tensor::{DType, Element, Layout};
use std::rc::Rc;

/// Every element that `layout` names lies inside `storage`: kernels rely on it.
#[derive(Clone)]
pub struct Array {
    storage: Rc<Storage>,
    layout: Layout,
    dtype: DType,
}

impl Array {
    /// A contiguous array whose contents are arbitrary.
    #[inline(always)]
    pub fn empty(shape: &[usize], dtype: DType, device: &Device) -> Result<Array> {
        Self::with_layout(Layout::contiguous(shape), dtype, device)
    }

    /// Like [`Array::empty`], for a layout made by [`Layout::dense`].
    #[inline(always)]
    pub fn with_layout(layout: Layout, dtype: DType, device: &Device) -> Result<Array> {
        let bytes = checked_size(&layout.shape)? * dtype.bytes();
        Ok(Array { storage: Rc::new(Storage::new(device, bytes)?), layout, dtype })
    }

    /// Copies row-major elements in this machine's byte order, at any alignment, from the host.
    pub fn from_bytes(bytes: &[u8], shape: &[usize], dtype: DType, device: &Device) -> Result<Array> {
        let (needed, given) = (checked_size(shape)?, bytes.len() / dtype.bytes());
        ensure!(needed * dtype.bytes() == bytes.len(), "shape {shape:?} needs {needed} values, got {given}");
        if dtype == DType::Bool && bytes.iter().fold(0, |bits, byte| bits | byte) > 1 {
            return Self::from_bytes(&bytes.iter().map(|&byte| byte.min(1)).collect::<Vec<_>>(), shape, dtype, device);
        }
        let array = Self::empty(shape, dtype, device)?;
        device.backend().upload(bytes, array.storage.buffer())?;
        watch::notify(|watcher| watcher.uploaded(&array))?;
        Ok(array)
    }

    pub fn from_slice<T: Element>(values: &[T], shape: &[usize], device: &Device) -> Result<Array> {
        Self::from_bytes(bytemuck::cast_slice(values), shape, T::DTYPE, device)
    }

    /// Copies a contiguous array to the host.
    pub fn read_bytes(&self, into: &mut [u8]) -> Result<()> {
        assert!(self.layout.is_contiguous() && into.len() == self.size() * self.dtype.bytes());
        watch::notify(|watcher| watcher.before_read())?;
        self.device().backend().download(self.storage.buffer(), self.layout.offset * self.dtype.bytes(), into)
    }

    /// Starts what [`Array::read_bytes`] does, without waiting for the device.
    pub fn begin_read(&self) -> Result<Box<dyn Download>> {
        assert!(self.layout.is_contiguous());
        watch::notify(|watcher| watcher.before_read())?;
        let [offset, bytes] = [self.layout.offset, self.size()].map(|count| count * self.dtype.bytes());
        self.device().backend().begin_download(self.storage.buffer(), offset, bytes)
    }

    /// The same storage under a layout derived from this array's by [`Layout`]'s methods.
    pub fn view(&self, layout: Layout) -> Array {
        Array { storage: self.storage.clone(), layout, dtype: self.dtype }
    }

    /// Every element that `layout` names must lie inside `storage` whenever a kernel gets the array.
    pub(crate) fn over(storage: Rc<Storage>, layout: Layout, dtype: DType) -> Array {
        Array { storage, layout, dtype }
    }

    pub(crate) fn shared_storage(&self) -> &Rc<Storage> {
        &self.storage
    }

    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    pub fn strides(&self) -> &[isize] {
        &self.layout.strides
    }

    pub fn dims(&self) -> usize {
        self.layout.shape.len()
    }

    pub fn size(&self) -> usize {
        self.layout.size()
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn device(&self) -> &Device {
        self.storage.device()
    }

    pub fn shares_storage(&self, other: &Array) -> bool {
        Rc::ptr_eq(&self.storage, &other.storage)
    }

    /// Whether nothing else can see this storage. One that the host has held never counts: under a garbage collector
    /// the answer would not be repeatable, and two recordings of one function would differ.
    pub fn owns_storage(&self) -> bool {
        Rc::strong_count(&self.storage) == 1 && !self.storage.is_exposed()
    }
}
