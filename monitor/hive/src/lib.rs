//! The fleet server, and the client that hosts and operators reach it with.
