//! Lock bugs: threads that wait for each other now, and lock orders that could make them.

mod findings;
mod order;
mod waits;

pub use self::findings::{Cause, LockFindings, Told};
pub use self::order::LockOrder;
pub use self::waits::{Hang, Wait, hangs};
