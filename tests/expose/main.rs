//! `expose` and `replay`, on real programs.
