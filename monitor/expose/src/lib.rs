//! Provokes failures in a command on purpose, and brings them back.
