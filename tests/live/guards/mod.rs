//! Guards in real processes.

mod hazards;
mod life;
mod preventing;
mod refusing;
mod rig;
