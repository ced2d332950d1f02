//! racewatch against the real kernel and real processes, each started by its test. They need root: `make test`.

mod blind;
mod cost;
mod errors;
mod fibers;
mod finding;
mod following;
mod guards;
mod hangs;
mod harm;
mod kernel;
mod narrowing;
mod regions;
mod support;
