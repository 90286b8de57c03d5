//! What the routines need of float32 and float64.

use crate::fourier::Planners;
use std::cell::RefCell;
use std::thread::LocalKey;

pub trait Real: faer::traits::RealField + rustfft::FftNum + bytemuck::Pod + Into<f64> {
    /// Up to this norm, the exponential's series has converged by its 16th power.
    const SERIES_REACH: f64;

    fn rounded(value: f64) -> Self;

    fn planners() -> &'static LocalKey<RefCell<Planners<Self>>>;
}

macro_rules! real {
    ($type:ty, $reach:literal) => {
        impl Real for $type {
            const SERIES_REACH: f64 = $reach;

            #[inline]
            fn rounded(value: f64) -> Self {
                value as $type
            }

            fn planners() -> &'static LocalKey<RefCell<Planners<Self>>> {
                thread_local!(static PLANNERS: RefCell<Planners<$type>> = RefCell::new(Planners::new()));
                &PLANNERS
            }
        }
    };
}

real!(f32, 1.5);
real!(f64, 0.75);
