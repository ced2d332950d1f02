//! What running a thread forwards says about locks that record no owner, and about waits.
//!
//! A thread that is going to release a lock without first taking it must hold it now.

mod held;
mod nestings;
mod waits;

pub use self::held::Holding;
pub(crate) use self::nestings::nesting_places;
pub use self::waits::Predicate;
