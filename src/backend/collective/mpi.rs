//! The few MPI calls that Weft makes, from a library that is loaded at run time.
//!
//! MPI fixes names, but not what they stand for: a handle is an integer in MPICH and the libraries built like it, and
//! the address of a global in Open MPI. Either travels in a register, so one signature serves both.

use crate::backend::ReduceOp;
use crate::error::Result;
use crate::tensor::DType;
use libloading::Library;
use std::ffi::{CStr, c_char, c_int};
use std::ptr::null_mut;

type Handle = usize;
/// Only the thread that starts MPI calls it.
const THREAD_FUNNELED: c_int = 1;

pub struct Mpi {
    library: &'static Library,
    is_open_mpi: bool,
    world: Handle,
}

/// An operation under way.
#[derive(Default)]
pub struct Request(Handle);

/// Calls an MPI function, whose arguments must have the types that mpi.h gives.
macro_rules! call {
    ($mpi:expr, $name:ident($($argument:expr => $type:ty),*)) => {
        $mpi.library.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name))
            .map_err(|_| invalid!("the MPI library has no {}. It must be MPI 3 or later", stringify!($name)))
            .and_then(|function| $mpi.check(function($($argument),*)))
    };
}

fn open(name: &str) -> std::result::Result<Library, libloading::Error> {
    // SAFETY: opening runs the initialisers of the library that the user's launcher calls for.
    unsafe {
        // Open MPI's plug-ins look for its symbols in the whole process.
        #[cfg(unix)]
        return libloading::os::unix::Library::open(
            Some(name),
            libloading::os::unix::RTLD_NOW | libloading::os::unix::RTLD_GLOBAL,
        )
        .map(Library::from);
        #[cfg(not(unix))]
        Library::new(name)
    }
}

impl Mpi {
    /// Also gives this process's rank, and the number of ranks.
    pub fn start(names: &[String]) -> Result<(Mpi, [usize; 2])> {
        let Some(library) = names.iter().find_map(|name| open(name).ok()) else {
            bail!(
                "MPI started this job, but its library is missing (tried {}). Install it, or set WEFT_MPI_LIBRARY to its path",
                names.join(", ")
            );
        };
        let mut mpi = Mpi { library: Box::leak(Box::new(library)), is_open_mpi: true, world: 0 };
        mpi.is_open_mpi = mpi.handle("comm_world", 0) != 0;
        mpi.world = mpi.handle("comm_world", 0x4400_0000);
        let [mut provided, mut rank, mut size] = [0; 3];
        // SAFETY: the types are mpi.h's, and each pointer is to a live integer or may be null.
        unsafe {
            call!(mpi, MPI_Init_thread(0 => usize, 0 => usize, THREAD_FUNNELED => c_int, &mut provided => *mut c_int))?;
            call!(mpi, MPI_Comm_set_errhandler(mpi.world => Handle, mpi.handle("errors_return", 0x5400_0001) => Handle))?;
            call!(mpi, MPI_Comm_rank(mpi.world => Handle, &mut rank => *mut c_int))?;
            call!(mpi, MPI_Comm_size(mpi.world => Handle, &mut size => *mut c_int))?;
        }
        Ok((mpi, [rank as usize, size as usize]))
    }

    fn handle(&self, in_open_mpi: &str, in_mpich: Handle) -> Handle {
        if !self.is_open_mpi {
            return in_mpich;
        }
        // SAFETY: only the symbol's address is taken.
        unsafe { self.library.get::<*mut u8>(format!("ompi_mpi_{in_open_mpi}")) }.map_or(0, |symbol| *symbol as Handle)
    }

    fn check(&self, code: c_int) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        let (mut text, mut length) = ([0u8; 2048], 0);
        // SAFETY: the type is mpi.h's, and the room is beyond MPI_MAX_ERROR_STRING.
        unsafe {
            type Describe = unsafe extern "C" fn(c_int, *mut c_char, *mut c_int) -> c_int;
            _ = self
                .library
                .get::<Describe>("MPI_Error_string")
                .map(|describe| describe(code, text.as_mut_ptr().cast(), &mut length));
        }
        bail!(
            "MPI failed, perhaps because a rank has died: {}",
            CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy()
        )
    }

    fn in_place(&self) -> usize {
        if self.is_open_mpi { 1 } else { usize::MAX }
    }

    fn datatype(&self, dtype: DType) -> Handle {
        match dtype {
            DType::F32 => self.handle("float", 0x4c00_040a),
            DType::F64 => self.handle("double", 0x4c00_080b),
            // MPICH and MS-MPI agree on the number of MPI_LONG_LONG_INT, but not on that of MPI_INT64_T.
            DType::I64 => self.handle("long_long_int", 0x4c00_0809),
            _ => self.handle("byte", 0x4c00_010d),
        }
    }

    /// `data` is of a compute dtype.
    ///
    /// # Safety
    /// Here and below, `data` must be under 2 GiB, and must stay as it is until the request is done.
    pub unsafe fn reduce(&self, data: &mut [u8], op: ReduceOp, dtype: DType) -> Result<Request> {
        let op = match op {
            ReduceOp::Max => self.handle("op_max", 0x5800_0001),
            ReduceOp::Min => self.handle("op_min", 0x5800_0002),
            ReduceOp::Product => self.handle("op_prod", 0x5800_0004),
            _ => self.handle("op_sum", 0x5800_0003),
        };
        let (mut request, count) = (Request::default(), (data.len() / dtype.bytes()) as c_int);
        // SAFETY: the types are mpi.h's, and the caller keeps the data.
        unsafe {
            call!(self, MPI_Iallreduce(self.in_place() => usize, data.as_mut_ptr() => *mut u8, count => c_int,
                self.datatype(dtype) => Handle, op => Handle, self.world => Handle, &mut request.0 => *mut Handle))?;
        }
        Ok(request)
    }

    /// # Safety
    /// As for [`Mpi::reduce`].
    pub unsafe fn broadcast(&self, data: &mut [u8], root: usize) -> Result<Request> {
        let (mut request, byte) = (Request::default(), self.datatype(DType::U8));
        // SAFETY: the types are mpi.h's, and the caller keeps the data.
        unsafe {
            call!(self, MPI_Ibcast(data.as_mut_ptr() => *mut u8, data.len() as c_int => c_int, byte => Handle,
                root as c_int => c_int, self.world => Handle, &mut request.0 => *mut Handle))?;
        }
        Ok(request)
    }

    /// `data` has `share` bytes for each rank, and this rank's are filled in.
    ///
    /// # Safety
    /// As for [`Mpi::reduce`].
    pub unsafe fn gather(&self, data: &mut [u8], share: usize) -> Result<Request> {
        let (mut request, byte) = (Request::default(), self.datatype(DType::U8));
        // SAFETY: the types are mpi.h's, and the caller keeps the data.
        unsafe {
            call!(self, MPI_Iallgather(self.in_place() => usize, 0 => c_int, byte => Handle, data.as_mut_ptr() => *mut u8,
                share as c_int => c_int, byte => Handle, self.world => Handle, &mut request.0 => *mut Handle))?;
        }
        Ok(request)
    }

    /// MPI moves data only while it is asked this.
    pub fn is_done(&self, request: &mut Request) -> Result<bool> {
        let (mut is_done, no_status) = (0, null_mut::<u8>().wrapping_add(usize::from(!self.is_open_mpi)));
        // SAFETY: the types are mpi.h's, and the request came from this library.
        unsafe {
            call!(self, MPI_Test(&mut request.0 => *mut Handle, &mut is_done => *mut c_int, no_status => *mut u8))?
        };
        Ok(is_done != 0)
    }

    pub fn finalize(self) -> Result<()> {
        // SAFETY: it takes nothing, and no request is under way.
        unsafe { call!(self, MPI_Finalize()) }
    }
}
