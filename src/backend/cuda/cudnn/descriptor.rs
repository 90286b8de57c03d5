//! cuDNN's back-end API has one kind of object: a descriptor, which is given attributes and then finalised.

use crate::backend::cuda::libraries::api;
use cudarc::cudnn::sys::{
    self, cudnnBackendAttributeName_t as Name, cudnnBackendAttributeType_t as Type,
    cudnnBackendDescriptorType_t as Kind, cudnnStatus_t,
};
use std::ffi::{CStr, c_void};
use std::{fmt, ptr};

/// A status other than success, with cuDNN's message.
#[derive(Debug)]
pub struct CudnnError {
    status: u32,
    reason: String,
}

pub type CudnnResult<T> = Result<T, CudnnError>;

impl CudnnError {
    /// Whether the request was sound, but this engine or GPU cannot serve it.
    pub fn is_unsupported(&self) -> bool {
        (3000..4000).contains(&self.status)
    }
}

impl fmt::Display for CudnnError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "status {}: {}", self.status, self.reason)
    }
}

pub fn check(status: cudnnStatus_t) -> CudnnResult<()> {
    if status == cudnnStatus_t::CUDNN_STATUS_SUCCESS {
        return Ok(());
    }
    let mut text = [0u8; 512];
    // SAFETY: it writes at most that many bytes, which leaves the last one zero.
    unsafe { api::cudnnGetLastErrorString(text.as_mut_ptr().cast(), text.len() - 1) };
    let reason = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().trim().into();
    Err(CudnnError { status: status as u32, reason })
}

/// A Rust type that lies in memory as cuDNN's attribute type `TYPE` does.
pub trait AttributeValue {
    const TYPE: Type;
}

macro_rules! values {
    ($($type:ty => $name:ident,)+) => { $(impl AttributeValue for $type { const TYPE: Type = Type::$name; })+ };
}

values! {
    bool => CUDNN_TYPE_BOOLEAN,
    u8 => CUDNN_TYPE_CHAR,
    i64 => CUDNN_TYPE_INT64,
    f32 => CUDNN_TYPE_FLOAT,
    Pointer => CUDNN_TYPE_VOID_PTR,
    Link => CUDNN_TYPE_BACKEND_DESCRIPTOR,
    Note => CUDNN_TYPE_NUMERICAL_NOTE,
    sys::cudnnHandle_t => CUDNN_TYPE_HANDLE,
    sys::cudnnDataType_t => CUDNN_TYPE_DATA_TYPE,
    sys::cudnnPointwiseMode_t => CUDNN_TYPE_POINTWISE_MODE,
    sys::cudnnReduceTensorOp_t => CUDNN_TYPE_REDUCTION_OPERATOR_TYPE,
    sys::cudnnConvolutionMode_t => CUDNN_TYPE_CONVOLUTION_MODE,
    sys::cudnnBackendHeurMode_t => CUDNN_TYPE_HEUR_MODE,
}

/// An address on the GPU, or on the host for a tensor that is passed by value.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Pointer(pub u64);

/// A reference to a descriptor, which must outlive its use.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Link(pub *mut c_void);

/// A numerical note. It is a plain number, since a newer cuDNN may give one that cudarc's enum lacks.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Note(pub u32);

/// Making one needs cuDNN to be loaded.
pub struct Descriptor(Link);

impl Descriptor {
    pub fn new(kind: Kind) -> CudnnResult<Descriptor> {
        let mut raw = ptr::null_mut();
        // SAFETY: it writes one descriptor.
        check(unsafe { api::cudnnBackendCreateDescriptor(kind, &mut raw) })?;
        Ok(Descriptor(Link(raw)))
    }

    pub fn link(&self) -> Link {
        self.0
    }

    pub fn with<T: AttributeValue>(self, name: Name, value: T) -> CudnnResult<Descriptor> {
        self.with_all(name, &[value])
    }

    pub fn with_all<T: AttributeValue>(self, name: Name, values: &[T]) -> CudnnResult<Descriptor> {
        let (count, values) = (values.len() as i64, values.as_ptr().cast());
        // SAFETY: the descriptor is live, and there are `count` values of the type named.
        check(unsafe { api::cudnnBackendSetAttribute(self.0.0, name, T::TYPE, count, values) })?;
        Ok(self)
    }

    pub fn finish(self) -> CudnnResult<Descriptor> {
        // SAFETY: the descriptor is live.
        check(unsafe { api::cudnnBackendFinalize(self.0.0) })?;
        Ok(self)
    }

    /// Fills the start of `into`, and gives cuDNN's count. With no room, that is a bound on how many there are.
    /// Links must name new descriptors of the right kind, which cuDNN fills in.
    pub fn read<T: AttributeValue>(&self, name: Name, into: &mut [T]) -> CudnnResult<usize> {
        let (room, mut count) = (into.len() as i64, 0);
        let into = if into.is_empty() { ptr::null_mut() } else { into.as_mut_ptr().cast() };
        // SAFETY: the descriptor is live, and there is room for that many values of the type named.
        check(unsafe { api::cudnnBackendGetAttribute(self.0.0, name, T::TYPE, room, &mut count, into) })?;
        Ok(count as usize)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is live, and is not used again.
        unsafe { api::cudnnBackendDestroyDescriptor(self.0.0) };
    }
}
